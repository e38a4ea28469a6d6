"""The round trip, and that it can fail."""

import json

import jsonschema
import pytest
import torch
from conftest import BODY_LINE, FOUR_TARGETS, ROOT
from safetensors.torch import load_file, save_file

import exportpipe
from exportpipe.validate.compare import compare_outputs
from exportpipe.validate.samples import Tolerance


@pytest.mark.slow
def test_the_audio_configs_pass_on_every_target_and_their_reports_fit_the_schema(tmp_path):
    reports = exportpipe.run([ROOT / "configs" / "audio.yaml", ROOT / "configs" / "audio_any_length.yaml"], tmp_path)
    assert [report.targets["portable"].coverage["forward"]["shapes"] for report in reports] == [98_334, 295_001]
    for report in reports:
        data = json.loads((report.folder / "report.json").read_text())
        jsonschema.validate(data, json.loads((ROOT / "schemas" / "report.schema.json").read_text()))
        assert [(t["status"], t["notes"]) for t in data["targets"].values()] == [("passed", [])] * 4
        target = report.targets["executorch"]
        assert {"name": "max_pool1d", "location": "models/audio.py:17"}.items() <= target.repairs[0].items()
        lengths = {sample["dims"]["length"] for sample in target.samples}
        assert {10_002, 20_001, 300_000} <= lengths and {length % 2 for length in lengths} == {0, 1}


def test_each_fault_of_a_backend_fails_its_own_target_and_no_other(project):
    codes = {"values": "wrong-result", "nan": "wrong-result", "shape": "wrong-shape", "dtype": "wrong-shape"}
    codes |= {"raise": "runtime-error", "abort": "worker-crashed", "abort_lowering": "worker-crashed"}
    codes |= {"killed_lowering": "out-of-memory"}
    project.configure(backends={"pt2": {}} | {fault: {"type": "double", "fault": fault} for fault in codes})
    result = project.cli("run", "net.yaml")
    targets = json.loads((project.out / "net" / "report.json").read_text())["targets"]
    assert (result.returncode, targets.pop("pt2")["status"]) == (1, "passed")
    assert {name: (t["status"], t["problems"][0]["code"]) for name, t in targets.items()} == {
        fault: ("failed", code) for fault, code in codes.items()
    }
    assert "SIGABRT" in targets["abort"]["problems"][0]["message"]
    assert [path.name for path in (project.out / "net").glob("*.pt2")] == ["pt2.pt2"]


def test_a_failure_is_shrunk_saved_and_replayed(project):
    project.configure(dims={"n": {"min": 1, "max": 90_000}}, backends={"double": {"fault": "values", "from_size": 777}})
    problem = project.problem()
    assert problem.dims == {"n": 777}
    assert "would pass" in problem.suggestion
    saved = project.out / "net" / "failures" / "double.safetensors"
    assert load_file(saved)["x"].shape == (777, 3) and problem.replay.endswith("failures/double.safetensors")
    assert project.cli("run", "net.yaml", "--replay", saved).returncode == 1
    mended = project.cli("run", "net.yaml", "--replay", saved, "--set", "backends.double.fault=none")
    assert mended.returncode == 0 and not (project.out / "net" / "double.pt2").exists()


def test_a_mismatch_names_the_first_module_that_differs(project):
    members = "self.first, self.second, self.third = nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)"
    project.forward("x = self.first(x)\nx = self.second(x)\nreturn self.third(x)", members=members)
    rewrite = "import torch, exportpipe\n@exportpipe.rewrite(torch.tanh)\ndef cheap(x):\n    return x.clamp(-1, 1)\n"
    project.write("mine.py", rewrite)
    problem = project.configure(rewrites=["mine.py:cheap"]).problem()
    assert (problem.code, problem.location) == ("wrong-result", f"model.py:{BODY_LINE + 1}")
    assert "first module whose output differs is `second`" in problem.message
    assert project.passes(overrides=["repairs.cheap=false"]).targets["pt2"].repairs == []


def test_a_failed_optimisation_is_dropped_and_the_report_says_so(project):
    target = project.configure(backends={"double": {"fault": "when_optimized"}}).passes().targets["double"]
    assert target.repairs == [] and "Built without optimisations" in target.notes[0]


def test_eager_failing_on_a_legal_shape_is_the_configs_fault(project):
    project.forward("return self.layer(x.T.unsqueeze(0))", members="self.layer = nn.Conv1d(3, 3, 4)")
    problem = project.problem()
    assert (problem.code, problem.dims, problem.location) == ("eager-fails", {"n": 1}, f"model.py:{BODY_LINE}")
    assert "promises more than the model does" in problem.message


def test_both_ends_of_a_value_range_are_tested(project):
    project.forward("return self.layer(x)", members="self.layer = nn.Embedding(100_000, 2)")
    project.configure(inputs={"x": {"shape": ["n"], "dtype": "int64", "range": [0, 100_000]}})
    assert "high values" in project.problem().message


def test_every_kind_of_input_reaches_the_model_in_the_signatures_order(project):
    project.source("""
        import dataclasses

        @dataclasses.dataclass
        class Batch:
            ids: torch.Tensor
            keep: torch.Tensor

        class Net(nn.Module):
            def forward(self, pair, batch, count, double=False, **extra):
                total = (pair[0] + pair[1]["bias"])[:count].sum(0) * (2 if double else 1) + extra["scale"]
                more = [None, batch.ids * batch.keep, extra["mask"].sum(1)]
                return {"skipped": total * 0, "total": total, "more": more}
    """)
    ids = {"shape": ["n"], "dtype": "int32", "range": [0, "n - 1"]}
    inputs = {
        "scale": {"shape": [], "fill": "ones"},
        "count": {"int": "k"},
        "mask": {"shape": [2, "n"], "dtype": "int64", "fill": "padding_mask"},
        "double": {"const": True},
        "batch": {"type": "model.py:Batch", "dict": {"keep": {"shape": ["n"], "dtype": "bool"}, "ids": ids}},
        "pair": {"list": [{"shape": ["2 * n", 3]}, {"dict": {"bias": {"shape": [3], "range": [-0.1, 0.1]}}}]},
    }
    dims = {"n": {"min": 1, "max": 5}, "k": {"min": 0, "max": 10}}
    outputs = {"sum": "total", "ids": "more.1", "lengths": "more.-1"}
    report = project.configure(
        dims=dims, relations=["k <= 2 * n"], inputs=inputs, outputs=outputs, backends=FOUR_TARGETS
    ).passes()
    contract = report.targets["onnx"].methods["forward"]
    names = ["pair.0", "pair.1.bias", "batch.keep", "batch.ids", "count", "scale", "mask"]
    assert ([declared["name"] for declared in contract["inputs"]], contract["outputs"]) == (names, list(outputs))


@pytest.mark.parametrize("file", ["w.safetensors", "w.pt"])
def test_weights_are_loaded(project, file):
    (save_file if "safe" in file else torch.save)(
        {"layer.weight": torch.eye(3), "layer.bias": torch.ones(3)}, project.folder / file
    )
    project.configure(model={"entrypoint": "model.py:Net", "weights": file}).passes()
    assert torch.export.load(project.out / "net" / "pt2.pt2").module()(torch.ones(1, 3))[0].tolist() == [[2, 2, 2]]


def test_stock_runtimes_are_probed_just_outside_the_contract(project):
    project.forward("return x + y", "x, y")
    inputs = {"x": {"shape": ["n", 3]}, "y": {"shape": ["n", 3]}}
    report = project.configure(
        dims={"n": {"min": 8, "max": 16, "multiple_of": 4}}, inputs=inputs, backends=FOUR_TARGETS
    ).passes()
    assert {
        name: [probe["runtime"] for probe in report.targets[name].outside_contract]
        for name in ("pt2", "portable", "onnx")
    } == {
        "pt2": ["refuses", "refuses", "runs", "refuses"],
        "portable": ["runs", "refuses", "runs", "refuses"],
        "onnx": ["runs", "runs", "runs", "refuses"],
    }


def test_an_artifact_that_needs_the_models_code_does_not_pass(project):
    project.source("""
        @torch.library.custom_op("mine::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        twice.register_fake(lambda x: torch.empty_like(x))

        class Net(nn.Module):
            def forward(self, x):
                return twice(x)
    """)
    problems = [target.problems[0] for target in project.configure(backends=FOUR_TARGETS).run().targets.values()]
    assert [problem.code for problem in problems] == ["load-failed", *["missing-kernel"] * 3]
    assert {problem.location for problem in problems[1:]} == {"model.py:14"}


def _fault(actual, expected, **tolerance):
    fault = compare_outputs(
        {"y": torch.as_tensor(actual)}, {"y": torch.as_tensor(expected)}, Tolerance(**tolerance), []
    ).fault
    return fault and fault.code


@pytest.mark.parametrize(
    ("actual", "expected", "code"),
    [
        ([17.0, 0.0005], [17.0, 0.0], None),
        ([2e-5, 1e-5], [1e-5, 2e-5], "wrong-result"),
        ([-1e9, -1e9, 0.9], [-1e9, -1e9, 0.5], "wrong-result"),
        ([torch.nan, torch.inf, 1.0], [torch.nan, torch.inf, 1.0], None),
        ([torch.inf, 1.0], [-torch.inf, 1.0], "wrong-result"),
        ([0.0, 1.0], [torch.nan, 1.0], "wrong-result"),
        ([10**9 + 1], [10**9], "wrong-result"),
        ([[1.0]], [1.0], "wrong-shape"),
    ],
)
def test_the_default_tolerance_follows_the_outputs_scale(actual, expected, code):
    assert _fault(actual, expected) == code


def test_sqnr_fails_a_doubled_output_and_leaves_padding_out():
    signal, mask = torch.randn(1, 4, 8), torch.tensor([[1, 1, 0, 0]])
    assert (_fault(signal * 1.01, signal, min_sqnr=15), _fault(signal * 2, signal, min_sqnr=15)) == (
        None,
        "quantization-error",
    )
    assert (
        compare_outputs({"y": signal * mask.unsqueeze(-1)}, {"y": signal}, Tolerance(min_sqnr=15), [], [mask]).fault
        is None
    )
