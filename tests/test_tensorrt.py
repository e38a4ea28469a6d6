"""The TensorRT backend's own logic, which needs neither the wheel nor a GPU."""

import json
import sys

import pytest
import torch
from conftest import ROOT

from exportpipe.backends.tensorrt import backend
from exportpipe.backends.tensorrt.fingerprint import digest
from exportpipe.backends.tensorrt.profile import Shapes, profile_of, require_no_empty_inputs
from exportpipe.backends.tensorrt.settings import settings_for
from exportpipe.capture.contracts import contract_for
from exportpipe.config.loading import load_specs
from exportpipe.problems import ProblemError
from exportpipe.shapes.domain import Dim, Domain
from exportpipe.shapes.parse import parse_size

DEFAULTS = {"precision": "fp32", "tf32": False, "min_block_size": 1, "truncate_double": False}


def contract_of(path):
    (spec,) = load_specs([path], [])
    return contract_for(spec, spec.targets["tensorrt"], {})


def contract_with(project, **keys):
    return contract_of(project.configure(backends={"tensorrt": {}}, **keys).config)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("classifier", {"min": [1, 3, 224, 224], "opt": [8, 3, 224, 224], "max": [32, 3, 224, 224]}),
        ("conv_spatial", {"min": [1, 3, 64, 64], "opt": [8, 3, 256, 256], "max": [16, 3, 512, 512]}),
    ],
)
def test_the_shipped_configs_plan_their_dims(name, shapes):
    contract = contract_of(ROOT / "configs" / f"{name}.yaml")
    assert backend.TensorRT(contract.options).plan(contract) == {"profile": {"forward": {"input": shapes}}}


@pytest.mark.parametrize(
    ("dims", "relations", "shape", "expected"),
    [
        ({"n": {"min": 1, "max": 8, "opt": 1}}, None, ["n", 3], ([1, 3], [1, 3], [8, 3])),
        ({"n": {"min": 5, "max": 30, "opt": 12, "multiple_of": 4}}, None, ["n"], ([8], [12], [28])),
        ({"n": {"min": 5, "max": 30, "opt": 12}}, ["n % 4 == 0"], ["n"], ([8], [12], [28])),
        ({"k": {"min": 1, "max": 6, "opt": 2}}, None, ["4 * k"], ([4], [8], [24])),
        ({"k": {"min": 1, "max": 6, "opt": 2}}, None, ["k", "10 - k"], ([1, 4], [2, 8], [6, 9])),
        (
            {"n": {"min": 20, "max": 95, "opt": 42}, "frames": {"min": 1, "max": 100}},
            ["frames == n // 10"],
            ["n", "frames"],
            ([20, 2], [42, 4], [95, 9]),
        ),
        (
            {"a": {"min": 2, "max": 50, "opt": 3}, "b": {"min": 4, "max": 50, "opt": 5}},
            ["a * b <= 40"],
            ["a", "b"],
            ([2, 4], [3, 5], [10, 20]),
        ),
    ],
)
def test_each_axis_spans_its_legal_sizes(project, dims, relations, shape, expected):
    contract = contract_with(project, dims=dims, relations=relations, inputs={"x": {"shape": shape}})
    assert profile_of(contract, "forward") == {"x": Shapes(*expected)}


def test_with_no_opt_the_typical_shape_is_still_legal(project):
    dims = {"a": {"min": 1, "max": 100}, "b": {"min": 1, "max": 100, "multiple_of": 3}}
    contract = contract_with(project, dims=dims, relations=["a * b <= 40"], inputs={"x": {"shape": ["a", "b"]}})
    a, b = profile_of(contract, "forward")["x"].opt
    assert contract.domain.violation({"a": a, "b": b}) is None


def test_an_int_is_a_scalar_and_a_constant_is_no_input(project):
    inputs = {"x": {"shape": [2]}, "count": {"int": "n"}, "flag": {"const": True}}
    profile = profile_of(contract_with(project, inputs=inputs), "forward")
    assert profile == {"x": Shapes([2], [2], [2]), "count": Shapes([], [], [])}


def test_a_size_that_rises_and_falls_widens_its_axis():
    domain = Domain((Dim("n", 2, 20),))
    assert Shapes([3, 7], [4, 7], [5, 7]).covering([parse_size("n % 8 + 1"), None], domain) == Shapes(
        [1, 7], [4, 7], [8, 7]
    )


def test_size_zero_is_refused_not_dropped(project):
    with pytest.raises(ProblemError) as raised:
        require_no_empty_inputs(contract_with(project, dims={"n": {"min": 0, "max": 8}}), "forward")
    assert (raised.value.problem.code, raised.value.problem.dims) == ("range-narrowed", {"n": 0})


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({}, None),
        ({"precision": "fp16"}, "float16"),
        ({"precision": "bf16", "tf32": True}, "bfloat16"),
        ({"tf32": True}, "float16"),
        ({"truncate_double": True}, "float32"),
    ],
)
def test_the_tolerance_follows_the_narrowest_arithmetic(options, precision):
    assert backend.TensorRT(DEFAULTS | options).precision == precision


def test_an_option_that_compile_would_swallow_is_an_error(tmp_path):
    def older(program, min_block_size, truncate_double, torch_executed_ops, timing_cache_path, **kwargs): ...

    with pytest.raises(ProblemError, match=r"would ignore disable_tf32$"):
        settings_for(older, DEFAULTS, tmp_path)


@pytest.mark.parametrize("name", ["relu", "torch.ops.aten.relu", "aten.rleu.default", "aten.relu.nothing"])
def test_a_name_that_is_no_op_is_an_error(tmp_path, name):
    with pytest.raises(ProblemError, match=f"`{name}` is no op"):
        settings_for(print, DEFAULTS | {"torch_executed_ops": [name]}, tmp_path)


def test_the_fingerprint_follows_code_and_weights():
    def of(activation, weight):
        return digest(torch.fx.symbolic_trace(activation), {"w": torch.tensor(weight, dtype=torch.bfloat16)})

    assert of(torch.nn.ReLU(), 1) == of(torch.nn.ReLU(), 1)
    assert len({of(torch.nn.ReLU(), 1), of(torch.nn.ReLU(), 2), of(torch.nn.Tanh(), 1)}) == 3


def test_an_import_that_fails_is_reported_and_prints_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "torch_tensorrt.py").write_text("print('noise')\nraise Exception('no libnvinfer.so.11')")
    (tmp_path / "tensorrt.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_tensorrt", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    problem = backend.TensorRT(DEFAULTS).cannot_build()
    assert problem.code == "backend-unavailable"
    assert problem.message.endswith("does not import: Exception: no libnvinfer.so.11")
    assert capsys.readouterr().out == ""


def test_plan_shows_the_profile_without_torch(project):
    project.configure(backends={"tensorrt": {}}, dims={"n": {"min": 1, "max": 8, "opt": 2}})
    blocked = project.write("blocked/torch.py", "raise ImportError")
    result = project.cli("plan", "net.yaml", env={"PYTHONPATH": str(blocked.parent)})
    assert '"x": {"min": [1, 3], "opt": [2, 3], "max": [8, 3]}' in result.stdout


def test_with_no_gpu_an_optional_target_is_skipped_and_a_required_one_fails(project):
    backends = {"tensorrt": {"optional": True}, "required": {"type": "tensorrt"}}
    project.configure(backends=backends, dims={"n": {"min": 1, "max": 8, "opt": 2}})
    assert project.cli("run", "net.yaml", env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 1
    targets = json.loads((project.out / "net" / "report.json").read_text())["targets"]
    assert {name: target["status"] for name, target in targets.items()} == {"tensorrt": "skipped", "required": "failed"}
    for target in targets.values():
        (problem,) = target["problems"]
        assert problem["code"] == "backend-unavailable"
        assert "no GPU" in problem["message"] or "no CUDA" in problem["message"]
        assert 'pip install ".[tensorrt]"' in problem["suggestion"]
        assert target["details"] == {"profile": {"forward": {"x": {"min": [1, 3], "opt": [2, 3], "max": [8, 3]}}}}
    assert not list(project.out.rglob("*.pt2"))
