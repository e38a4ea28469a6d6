"""Differences that are no fault, and the faults that must not pass for them."""

import pytest
import torch
import yaml
from conftest import FOUR_TARGETS

from exportpipe.validate.compare import scale_of

REVERSED_ROWS = "import torch, exportpipe\nturned = exportpipe.rewrite(torch.clone)(lambda x: x.flip(0))"


def test_norms_of_nearly_constant_rows_and_half_precision_pass_as_rounding(project):
    project.forward(
        "flat = 1000 + x.sin() / 100\nreturn F.layer_norm(flat, (64,)), self.layer(x.sin().half()).float()",
        members="self.layer = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)).half()",
    )
    report = project.configure(inputs={"x": {"shape": ["n", 64]}}, backends=FOUR_TARGETS).passes()
    assert "rounding" in [sample.get("accepted_as") for sample in report.targets["onnx"].samples]


@pytest.mark.parametrize(
    ("values", "scale"),
    [([0, 3, -1e9], 3), ([0, -1e9, 1e9], 1), ([0, 2e4, -3e4, 4e4, -1e4, 5e4], 5e4), ([0, *range(-10_009, -10_000)], 1)],
)
def test_masks_are_left_out_of_the_scale_and_a_signal_beside_zeros_is_not(values, scale):
    assert scale_of(torch.tensor(values, dtype=torch.float32)) == scale


def test_a_stated_tolerance_is_held_to(project):
    project.forward("return F.layer_norm(1000 + x.sin() / 100, (64,))")
    project.configure(inputs={"x": {"shape": ["n", 64]}}, backends={"onnx": {"atol": 1e-6, "rtol": 1e-6}})
    assert project.problem().code == "wrong-result"


@pytest.mark.parametrize("fault", ["values", "one_draw", "nan"])
def test_a_fault_is_no_rounding_even_where_eager_is_ill_conditioned(project, fault):
    project.forward("return F.layer_norm(1000 + x.sin() / 100, (64,))")
    project.configure(inputs={"x": {"shape": ["n", 64]}}, backends={"double": {"fault": fault, "from_size": 8}})
    assert project.problem().code == "wrong-result"


def test_a_result_that_is_all_rounding_does_not_pass(project):
    project.forward("return (self.layer(x) * 1e8).sin()").configure(backends={"double": {"fault": "values"}})
    assert "validation.compare" in project.problem().suggestion


def test_rows_in_another_order_fail_with_the_setting_that_accepts_them(project):
    project.write("mine.py", REVERSED_ROWS)
    project.forward("return {'boxes': torch.clone(x), 'scores': torch.clone(x[:, 0].sin())}")
    problem = project.configure(rewrites=["mine.py:turned"]).problem()
    assert yaml.safe_load(problem.suggestion) == {"validation": {"unordered": ["boxes", "scores"]}}
    project.configure(rewrites=["mine.py:turned"], **yaml.safe_load(problem.suggestion)).passes()
    project.forward("return {'boxes': torch.clone(x), 'scores': x[:, 0].sin()}")
    assert project.problem().code == "wrong-result"


def test_unordered_names_an_output(project):
    problem = project.configure(validation={"unordered": ["outpot"]}).problem()
    assert problem.code == "outputs" and "`output`" in problem.message


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("assert (expected['output'].sign() == actual['output'].sign()).all()", None),
        ("assert (expected['output'] == actual['output']).all(), 'the levels differ'", "wrong-result"),
        ("expected['level']", "compare"),
    ],
)
def test_the_users_own_comparison_decides(project, line, code):
    project.write("judge.py", f"def same(expected, actual):\n    {line}\n")
    project.forward("return x.clamp(-9, 9)").configure(
        inputs={"x": {"shape": ["n", 3], "range": [-20, 20]}},
        validation={"compare": "judge.py:same"},
        backends={"double": {"fault": "values"}},
    )
    assert [problem.code for problem in project.run().targets["double"].problems] == [code] * bool(code)
