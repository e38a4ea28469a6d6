"""What is particular to each backend."""

import json
import shutil

import onnx
import pytest
import torch
import yaml
from conftest import PORTABLE
from inprocess import lowered
from safetensors.torch import save_file

import exportpipe

MLP = "self.layer = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128))"
WIDE = {"x": {"shape": ["n", 128]}}


def test_one_config_builds_every_backend_that_this_machine_can(project):
    mobile = {name: {"type": "executorch", "delegate": name, "optional": True} for name in ("coreml", "vulkan")}
    backends = {"pt2": {}, "executorch": {"bundle": True}, "onnx": {}, "aoti": {}, "tensorrt": {"optional": True}}
    report = project.configure(backends=backends | mobile).run()
    statuses = [target.status for target in report.targets.values()]
    assert (report.status, statuses) == ("passed", [*["passed"] * 4, "skipped", "unverified", "unverified"])
    for name in mobile:
        assert report.targets[name].artifacts == {"forward": f"unverified/{name}.pte"}
        assert report.targets[name].details["delegate_partitions"] == 1
    for name in ("pt2", "executorch", "onnx", "aoti"):
        artifact = exportpipe.load(report.folder / report.targets[name].artifacts["forward"])
        assert artifact(x=torch.ones(8, 3))["output"].shape == (8, 3)
        with pytest.raises(exportpipe.ContractError, match="n is 9, outside 1 to 8"):
            artifact(x=torch.ones(9, 3))
    from executorch.extension.pybindings import portable_lib

    bundle = portable_lib._load_bundled_program_from_buffer((report.folder / "executorch.bpte").read_bytes())
    assert bundle.verify_result_with_bundled_expected_output("forward", 1)


def test_aotinductor_counts_each_call_once_on_several_threads(project, request):
    project.forward("self.seen = (self.seen + len(x)) % 7\nreturn x + self.seen", members="self.seen = torch.tensor(0)")
    artifact = exportpipe.load(project.configure(backends=["aoti"]).passes().folder / "aoti.pt2")
    torch.set_num_threads(3)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    assert [artifact(x=torch.zeros(n, 3))["output"][0, 0] for n in range(1, 9)] == [1, 3, 6, 3, 1, 0, 0, 1]


@pytest.mark.slow
def test_core_ml_says_which_extra_it_needs_and_verify_needs_none(project):
    project.configure(backends={"phone": {"type": "executorch", "delegate": "coreml"}})
    project.write("site/sitecustomize.py", "import sys\nsys.modules['coremltools'] = None")
    without = {"PYTHONPATH": str(project.folder / "site")}
    assert 'pip install ".[coreml]"' in project.cli("run", "net.yaml", env=without).stdout
    assert project.run().status == "unverified"
    assert "[cannot-run-here]" in project.cli("verify", "net.yaml", env=without).stdout


def test_onnx_carries_the_configs_names_and_opset_and_shows_state(project):
    project.forward(
        "self.sum += x.sum(0)\nreturn {'y': x * self.sum, 'z': y}", "x, y", "self.register_buffer('sum', torch.ones(3))"
    )
    inputs = {"x": {"shape": ["n", 3]}, "y": {"shape": ["2 * n"]}}
    project.configure(inputs=inputs, outputs={"scaled": "y", "same": "z"}, backends={"onnx": {"opset": 21}}).passes()
    model = onnx.load(project.out / "net" / "onnx.onnx")
    axes = {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim]
        for v in (*model.graph.input, *model.graph.output)
    }
    assert axes == {
        "x": ["n", 3],
        "y": ["2 * n"],
        "state.sum": [3],
        "scaled": ["n", 3],
        "same": ["2 * n"],
        "next_state.sum": [3],
    }
    assert model.opset_import[0].version == 21 and str(project.folder).encode() not in model.SerializeToString()


def test_a_large_onnx_model_keeps_its_weights_beside_it(project, monkeypatch):
    monkeypatch.setattr("exportpipe.backends.onnx.lowering.EXTERNAL_DATA_FROM", 1000)
    model, x = torch.nn.Linear(3, 999), torch.ones(2, 3)
    _, run = lowered(project.configure(inputs={"input": {"shape": ["n", 3]}}, backends=["onnx"]), model)
    assert (project.folder / "artifact.onnx.data").stat().st_size > (project.folder / "artifact.onnx").stat().st_size
    torch.testing.assert_close(run(x)[0], model(x))


@pytest.mark.slow
def test_an_onnx_model_above_2_gb_passes(project):
    project.forward("return self.layer(x)", members="self.layer = nn.Embedding(600_000, 1000)")
    project.configure(inputs={"x": {"shape": ["n"], "dtype": "int64", "range": [0, 599_999]}}, backends=["onnx"])
    assert sorted(project.passes().targets["onnx"].files) == ["onnx.onnx", "onnx.onnx.data"]


def test_a_missing_compiler_gets_a_clear_message(project, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    problem = project.configure(backends=["aoti"]).problem()
    assert problem.code == "backend-unavailable" and "`no-such-compiler` was not found" in problem.message


def test_the_report_lists_kernels_memory_and_what_is_outside_the_delegate(project):
    project.forward("return self.layer(x).cumsum(0)")
    target = project.configure(backends=["executorch"]).passes().targets["executorch"]
    assert target.details == {
        "kernels": ["aten::cumsum.out"],
        "delegate_partitions": 1,
        "ops_outside_delegate": {"aten::cumsum.out": 1},
    }
    assert target.planned_memory["forward"] >= 2 * 8 * 3 * 4


def test_tied_weights_are_stored_once(project):
    project.forward(
        "return F.linear(self.layer(x).tanh(), self.layer.weight)", members="self.layer = nn.Embedding(1000, 64)"
    )
    project.configure(
        inputs={"x": {"shape": ["n"], "dtype": "int64", "range": [0, 999]}}, backends=["pt2", "executorch", "onnx"]
    )
    assert all(target.size_bytes < 1.1 * 1000 * 64 * 4 for target in project.passes().targets.values())


def test_verify_validates_elsewhere_what_could_not_run_where_it_was_built(project, monkeypatch):
    project.configure(backends={"double": {}, "bad": {"type": "double", "fault": "values"}})
    assert project.cli("run", "net.yaml", env={"DOUBLE_HAS_NO_DEVICE": "1"}).returncode == 1
    assert json.loads((project.out / "net" / "report.json").read_text())["status"] == "unverified"
    shutil.copytree(project.out / "net", (device := project.folder / "device") / "net")
    (stale,) = exportpipe.verify(project.config, device, overrides=["dims.n.max=9"])
    assert "built for another config" in stale.targets["double"].problems[0].message
    (report,) = exportpipe.verify(project.config, device)
    assert [target.status for target in report.targets.values()] == ["passed", "failed"]
    assert [path.name for path in report.folder.glob("*.pt2")] == ["double.pt2"]
    (report.folder / "double.pt2").write_bytes(b"other")
    assert project.cli("verify", "net.yaml", "--out", device, "--target", "double").returncode == 1


def test_doctor_lists_what_works_with_plug_ins(project):
    lines = {" ".join(line.split()) for line in project.cli("doctor").stdout.splitlines()}
    assert {"pt2 works", "executorch xnnpack works", "onnx works", "double works"} <= lines
    assert any(line.startswith("executorch vulkan builds only") for line in lines)


def test_int8_targets_are_smaller_stay_dynamic_and_are_judged_by_sqnr(project):
    save_file(
        {"x": torch.randn(8, 128, generator=torch.Generator().manual_seed(0))}, project.folder / "real.safetensors"
    )
    backends = {
        f"{kind}_{s}": {"type": kind, "quantize": s}
        for kind in ("executorch", "onnx")
        for s in ("dynamic_int8", "static_int8")
    }
    project.forward("return self.layer(x)", members=MLP).configure(
        inputs=WIDE, data="real.safetensors", backends=backends
    )
    for target in project.passes().targets.values():
        assert target.size_bytes < 0.4 * 2 * 128 * 256 * 4 and target.coverage["forward"]["tested"] == 8
        assert 25 < min(sample["sqnr"] for sample in target.samples if not sample.get("extreme")) < 60


def test_a_quantised_build_that_loses_the_signal_fails(project):
    rows = torch.randn(8, 128, generator=torch.Generator().manual_seed(0))
    torch.save([{"x": rows}, {"x": rows * 1000}], project.folder / "real.pt")
    project.forward(
        "return self.layer(x)", members=MLP.replace("256)", "256, bias=False)").replace("128))", "128, bias=False))")
    )
    project.configure(inputs=WIDE, data="real.pt", backends={"onnx": {"quantize": "static_int8"}})
    assert project.problem().code == "quantization-error"


def test_budgets_fail_a_target_and_name_the_max_that_fits(project):
    project.forward("return (x @ x.T).softmax(-1) @ x")
    project.configure(
        dims={"n": {"min": 1, "max": 500}}, backends={"p": PORTABLE}, budgets={"planned_memory": "500 kB"}
    )
    problem = project.problem()
    most = yaml.safe_load(problem.suggestion)["dims"]["n"]["max"]
    assert problem.code == "over-budget"
    assert 400_000 < project.passes(overrides=[f"dims.n.max={most}"]).targets["p"].planned_memory["forward"] <= 500_000
    problems = project.configure(budgets={"size": 100, "speedup": 1e6}).run().targets["pt2"].problems
    assert [(p.code, "as fast as eager" in p.message) for p in problems] == [
        ("over-budget", False),
        ("over-budget", True),
    ]
