"""Edge values: artifacts keep eager's results there, and one that does not is caught."""

import math

import pytest
import torch
from conftest import BODY_LINE, FOUR_TARGETS

import exportpipe

NAN, INF = math.nan, math.inf
FRAGILE = """
    class Net(nn.Module):
        def forward(self, x, ids):
            floors = (x * x + 1e-10).log(), x / (x.abs().amax(1, keepdim=True) + 1e-9), (x * x).rsqrt()
            sums = torch.logaddexp(x, x.flip(1)), x.log1p(), F.adaptive_avg_pool1d(x.T, 2)
            orders = x.median(1).values, x.amax(1), x.argmin(1), x.sign(), x.clamp(min=0)
            return *floors, *sums, *orders, ids % 1000, ids // -7, ids.sum()
"""


def with_mistake(project, target, mistake, **keys):
    """A rewrite stands in for a backend that computes `target` as `mistake`."""
    project.write("mine.py", f"import torch, exportpipe\nmistake = exportpipe.rewrite({target})(lambda x: {mistake})")
    return project.configure(rewrites=["mine.py:mistake"], **keys)


def test_every_backend_keeps_eagers_results_at_zero_infinity_nan_and_large_integers(project):
    inputs = {"x": {"shape": ["n", 3]}, "ids": {"shape": ["n"], "dtype": "int64", "range": [0, 2**59]}}
    report = project.source(FRAGILE).configure(inputs=inputs, backends=FOUR_TARGETS).passes()
    x = torch.tensor([[0, 0, 0], [-INF, 1, -INF], [1, NAN, 2], [200, 1e-9, 300], [INF, 0, -3]])
    ids = torch.tensor([2**24 + 1, 2**53 + 1, 2**59 - 1, 0, 5])
    exec((project.folder / "model.py").read_text(), names := {})
    for target in report.targets.values():
        results = exportpipe.load(report.folder / target.artifacts["forward"])(x=x, ids=ids)
        torch.testing.assert_close(tuple(results.values()), names["Net"]()(x, ids), equal_nan=True)


def test_nan_survives_max_pooling_and_xnnpack_keeps_the_pools_between_layers(project):
    body = "raw = F.max_pool1d(x, 2)\nreturn raw, F.max_pool1d(self.layer(x).relu(), 2)"
    project.forward(body, members="self.layer = nn.Conv1d(2, 2, 1)")
    report = project.configure(inputs={"x": {"shape": ["n", 2, 8]}}, backends=["executorch", "onnx"]).passes()
    x = torch.eye(8).unsqueeze(1).expand(8, 2, 8)
    x = x.masked_fill(x > 0, NAN)
    gaps = torch.nn.functional.max_pool1d(x, 2).isnan()
    on_xnnpack, on_onnx = (
        exportpipe.load(report.folder / t.artifacts["forward"])(x=x) for t in report.targets.values()
    )
    assert all(output.isnan().equal(gaps) for output in (on_xnnpack["output_0"], *on_onnx.values()))
    repairs = report.targets["executorch"].repairs
    assert {repair["location"] for repair in repairs if repair["name"] == "edge_values"} == {f"model.py:{BODY_LINE}"}


@pytest.mark.parametrize(
    ("mistake", "values"),
    [
        ("x.abs() / x.abs().sum() * x.abs().sum()", "zeros"),
        ("x.abs() / x.abs().sum(1, keepdim=True).where(x.any(), 1) * x.abs().sum(1, keepdim=True)", "zero_rows"),
        ("x.abs().clamp(max=50).where(x.isfinite(), x.abs())", "large"),
        ("x.abs().where(~x.isnan(), 0)", "nan"),
        ("x.abs() + (x - x)", "-inf"),
    ],
)
def test_a_mistake_that_only_an_edge_value_shows_fails(project, mistake, values):
    inputs = {"x": {"shape": ["n", 3]} | ({"range": [-5, 5]} if "zero" in values else {})}
    problem = with_mistake(project.forward("return torch.abs(x)"), "torch.abs", mistake, inputs=inputs).problem()
    assert problem.code == "wrong-result" and f"{values} values" in problem.message


def test_edge_values_stay_within_a_declared_range(project):
    inputs = {"x": {"shape": ["n", 3], "range": [0.5, 40]}}
    project.forward("return torch.abs(x)")
    with_mistake(project, "torch.abs", "(x * x / x).clamp(0.5, 40)", inputs=inputs).passes()


def test_a_model_may_refuse_edge_values(project):
    project.forward("assert x.isfinite().all() and x.abs().max() < 50\nreturn x * 2").passes()


@pytest.mark.parametrize("condition", ["(x.mean() - 37).abs() < 0.5", "(x[:, 0] == 12345).any()"])
def test_a_search_finds_the_input_that_takes_a_rare_branch(project, condition):
    project.forward(f"return torch.abs(x) if {condition} else x")
    assert with_mistake(project, "torch.abs", "-x").problem().code == "wrong-result"


def test_the_report_names_a_side_that_never_ran_and_an_output_that_proves_nothing(project):
    project.forward("return x + 1 if x.sin().max() > 2 else x, x[x[:, 0].cos() > 3], x.new_ones(2)")
    target = project.passes().targets["pt2"]
    coverage = target.coverage["forward"]
    assert coverage["sides_not_run"] == [{"location": f"model.py:{BODY_LINE}", "taken": True}]
    assert coverage["constant_outputs"] == ["output_1", "output_2"] and len(target.notes) == 3
