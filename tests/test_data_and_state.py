"""Data-dependent sizes, checks, several methods and state."""

import numpy
import pytest
import torch
import yaml
from conftest import BODY_LINE, FOUR_TARGETS, PORTABLE, ROOT
from safetensors.torch import load_file, save_file

import exportpipe

COUNTER = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(256, 256)
            self.register_buffer("total", torch.full((256,), 2.0))

        def add(self, x):
            self.total = self.total + self.layer(x).sum(0)
            return self.total * 1

        def read(self, x):
            return self.layer(x) * self.total
"""
BOTH = {name: {"inputs": {"x": {"shape": ["n", 256]}}} for name in ("add", "read")}


@pytest.mark.parametrize("name", ["sized_fill", "chunk_mask"])
def test_the_shipped_configs_pass(tmp_path, name):
    (report,) = exportpipe.run(ROOT / "configs" / f"{name}.yaml", tmp_path)
    assert [(target.status, target.notes) for target in report.targets.values()] == [("passed", [])] * 4


def test_sizes_reach_none_one_and_all(project):
    (sizes,) = (
        project.forward("return x[x[:, 0] > 0]").configure(backends={"p": PORTABLE}).passes().targets["p"].data_sizes
    )
    assert {0, 1, 8} <= set(sizes["seen"]) and sizes["location"] == f"model.py:{BODY_LINE}"


def test_a_false_check_fails_with_its_counterexample(project):
    project.forward("return (x[:, 0] > 0).nonzero()")
    problem = project.configure(checks=[{"op": "nonzero", "require": ["result.shape[0] <= 4"]}]).problem()
    inputs = load_file(project.out / "net" / "failures" / "pt2.safetensors")["x"]
    assert (problem.code, problem.dims, (inputs[:, 0] > 0).sum()) == ("check-false", {"n": len(inputs)}, 5)
    assert "result.shape[0] is 5" in problem.message


def test_a_check_that_matches_nothing_lists_the_calls_seen(project):
    project.forward("return x.masked_select(x > 0)")
    problem = project.configure(checks=[{"op": "nonzero", "require": ["result.shape[0] <= 4"]}]).problem()
    assert problem.code == "check-unmatched" and f"masked_select (nth 0) at model.py:{BODY_LINE}" in problem.message


def test_checks_are_narrowed_by_module_and_nth_and_bound_the_memory_plan(project):
    project.source("""
        class Sizer(nn.Module):
            def forward(self, x):
                small, large = int(x.mean().tanh() * 2 + 3), int(x.sum().tanh() * 100 + 200)
                return torch.ones(small, large)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.sizer = Sizer()

            def forward(self, x):
                return self.sizer(x), torch.zeros(int(x.max().tanh() * 1000 + 2000))
    """)
    checks = [
        {"op": "int()", "module": "sizer", "nth": 0, "require": ["1 <= result <= 5"]},
        {"module": "sizer", "require": ["result.shape[1] <= 300"]},
        {"op": "int", "nth": 2, "require": ["0 <= result <= 3000"]},
    ]
    report = project.configure(checks=checks, backends={"p": PORTABLE}).passes()
    assert 4 * (5 * 300 + 3000) <= report.targets["p"].planned_memory["forward"] < 20_000
    assert len(exportpipe.load(report.folder / "p.pte").contract.methods["forward"].assumptions) == 3


def test_a_missing_check_is_printed_ready_to_paste(project):
    project.forward("return torch.ones((x.abs().max().atan() * 3).long().item())").configure(backends={"p": PORTABLE})
    problem = project.problem()
    assert (problem.code, problem.location) == ("unbounded-size", f"model.py:{BODY_LINE}")
    project.configure(backends={"p": PORTABLE}, **yaml.safe_load(problem.suggestion)).passes()


def test_a_guard_on_data_inside_an_op_asks_for_the_check_that_settles_it(project):
    project.forward("return F.max_pool1d(x[x[:, 0] > -99].T, 2)").configure(
        dims={"n": {"min": 2, "max": 9}}, backends={"p": PORTABLE}
    )
    checks = []
    while (target := project.run(overrides=[f"checks={checks}"]).targets["p"]).problems:
        assert target.problems[0].code == "data-dependent-guard" and len(checks) < 3
        checks += yaml.safe_load(target.problems[0].suggestion)["checks"]
    assert target.status == "passed"


def test_methods_share_their_weights_and_state_where_the_backend_can(project):
    report = project.source(COUNTER).configure(inputs=None, methods=BOTH, backends=FOUR_TARGETS).run()
    assert report.targets.pop("pt2").problems[0].code == "state"
    assert [target.status for target in report.targets.values()] == ["passed"] * 3
    assert report.targets["onnx"].artifacts == {"add": "onnx.add.onnx", "read": "onnx.read.onnx"}
    assert report.targets["executorch"].size_bytes < 1.2 * 256 * 256 * 4
    artifact, x = exportpipe.load(report.folder / "executorch.pte"), torch.zeros(1, 256)
    bias = artifact.read(x=x)["output"] / 2
    artifact.add(x=x)
    torch.testing.assert_close(artifact.read(x=x)["output"], bias * (2 + bias))


@pytest.mark.parametrize("use", ["F.linear(x, self.total)", "x @ self.total", "F.linear(x, self.total * 2)"])
def test_xnnpack_takes_no_state_for_a_weight(project, use):
    members = "self.register_buffer('total', torch.eye(3))"
    project.forward(f"y = {use}\nself.total += x.mean(0)\nreturn y", members=members)
    project.configure(backends=["executorch"]).passes()


def test_state_starts_at_the_models_value_and_carries_over(project):
    project.forward("self.calls += 1\nreturn x * self.calls", members="self.register_buffer('calls', torch.tensor(10))")
    report = project.configure(backends=FOUR_TARGETS).passes()
    for target in report.targets.values():
        artifact = exportpipe.load(report.folder / target.artifacts["forward"])
        assert [artifact(x=torch.ones(1, 3))["output"][0, 0].item() for _ in range(3)] == [11, 12, 13]
        artifact.reset()
        assert artifact(x=torch.ones(1, 3))["output"][0, 0] == 11


def test_a_method_can_be_a_submodule_or_a_function(project):
    project.write("calls.py", "def twice(model, y):\n    return model(y) * 2\n")
    methods = {
        "inner": {"call": "layer", "inputs": {"input": {"shape": ["n", 3]}}},
        "twice": {"call": "calls.py:twice", "inputs": {"y": {"shape": [2, 3]}}},
    }
    target = project.configure(inputs=None, methods=methods).passes().targets["pt2"]
    assert {name: coverage["tested"] for name, coverage in target.coverage.items()} == {"inner": 8, "twice": 1}


@pytest.mark.parametrize("signature", ["n", "sizes", "**sizes"])
def test_samples_makes_the_inputs(project, signature):
    size = "n" if signature == "n" else "sizes['n']"
    project.write(
        "make.py", f"import torch\n\ndef positive({signature}):\n    return {{'x': torch.rand({size}, 3) + 1}}\n"
    )
    project.forward("assert (x > 0).all()\nreturn x.log()")
    assert project.problem().code == "eager-fails"
    assert (
        "never reaches"
        in project.configure(samples="make.py:positive").passes().targets["pt2"].methods["forward"]["assumptions"][0]
    )


def test_samples_of_the_wrong_size_are_refused(project):
    project.write("make.py", "import torch\n\ndef fixed(n):\n    return (torch.rand(2, 3),)\n")
    assert "returned inputs with n 2" in project.configure(samples="make.py:fixed").problem().message


def test_real_data_is_validated_and_must_fit_the_contract(project):
    (project.folder / "real").mkdir()
    save_file({"x": torch.ones(5, 3)}, project.folder / "real" / "a.safetensors")
    numpy.savez(project.folder / "real" / "b.npz", x=numpy.ones((7, 3), "float32"))
    samples = project.configure(data="real").passes().targets["pt2"].samples
    assert [sample["dims"] for sample in samples if sample["origin"] == "data"] == [{"n": 5}, {"n": 7}]
    torch.save({"x": torch.ones(9, 3)}, project.folder / "real" / "c.pt")
    assert "n is 9, outside 1 to 8" in project.problem().message
