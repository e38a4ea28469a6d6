"""The real torch-tensorrt wheel through the real command, with the CPU standing in for TensorRT and the GPU."""

import json
import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest
import yaml
from conftest import ROOT, Project

DOUBLES = ROOT / "tests" / "tensorrt_doubles"
RELU = "torch.ops.aten.relu.default"

pytestmark = pytest.mark.skipif(find_spec("torch_tensorrt") is None, reason="the torch-tensorrt wheel is not installed")


def config(model="Plain", dims=None, shape=("n", 3), dtype="float32", **options):
    return {
        "version": 1,
        "model": {"entrypoint": f"{DOUBLES / 'models.py'}:{model}", "args": [dtype] * (dtype != "float32")},
        "dims": dims or {"n": {"min": 1, "max": 8}},
        "inputs": {"x": {"shape": list(shape), "dtype": dtype}},
        "backends": {"tensorrt": options},
    }


def based_on(path, dims=None, **options):
    return {"version": 1, "extends": str(ROOT / path), "dims": dims or {}, "backends": {"tensorrt": options}}


class Run:
    """Configs share a command, because starting one takes longer than building a small model."""

    def __init__(self, folder, **configs):
        project = Project(folder)
        paths = [project.write(f"{name}.yaml", yaml.safe_dump(keys, sort_keys=False)) for name, keys in configs.items()]
        result = project.cli("run", *paths, "--target", "tensorrt", env={"PYTHONPATH": str(DOUBLES)})
        assert result.returncode in (0, 1), result.stderr
        self.out = project.out

    def target(self, name):
        return json.loads((self.out / name / "report.json").read_text())["targets"]["tensorrt"]

    def passed(self, name):
        target = self.target(name)
        assert (target["status"], target["problems"]) == ("passed", [])
        return target

    def problem(self, name):
        target = self.target(name)
        assert (target["status"], target["artifacts"]) == ("failed", {})
        return target["problems"][0]

    def engines(self, name):
        """What the builder's stand-in was given."""
        lines = (self.out / name / "logs" / "tensorrt.log").read_text().splitlines()
        return [json.loads(line.partition(":")[2]) for line in lines if line.startswith("engine built:")]


def python(source, *arguments):
    path = os.pathsep.join(filter(None, [str(DOUBLES), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-c", textwrap.dedent(source), *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    two_dims = {"batch": {"min": 1, "max": 3, "opt": 1}, "length": {"min": 1, "max": 5, "opt": 4}}
    smaller = {"max": 72, "opt": 68}
    return Run(
        tmp_path_factory.mktemp("tensorrt"),
        classifier=based_on("configs/classifier.yaml", {"batch": {"max": 16}}, optional=False),
        conv_spatial=based_on("configs/conv_spatial.yaml", {"height": smaller, "width": smaller}, optional=False),
        split=config("Flattened", two_dims, ["batch", "length", 3], torch_executed_ops=[RELU]),
        remainder=config("Remainder", {"n": {"min": 2, "max": 20, "opt": 3}}, torch_executed_ops=[RELU]),
        derived=config(
            dims={"k": {"min": 1, "max": 6, "opt": 2}},
            shape=["4 * k", 3],
            tf32=True,
            optimization_level=2,
            workspace_size=4096,
        ),
        half=config(precision="fp16"),
        no_engine=config(min_block_size=50),
    )


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("classifier", [[1, 3, 224, 224], [8, 3, 224, 224], [16, 3, 224, 224]]),
        ("conv_spatial", [[1, 3, 64, 64], [8, 3, 68, 68], [16, 3, 72, 72]]),
    ],
)
def test_a_shipped_config_becomes_one_engine_with_its_profile(run, name, profile):
    details = run.passed(name)["details"]
    assert (details["engines"], details["ops_in_pytorch"]) == ({"forward": 1}, {"forward": {}})
    assert list(details["profile"]["forward"]["input"].values()) == profile
    assert run.engines(name)[0]["profile"] == [profile]


def test_a_split_graph_keeps_batch_one_and_names_what_stays_in_pytorch(run):
    target = run.passed("split")
    assert target["details"]["engines"] == {"forward": 2}
    assert target["details"]["ops_in_pytorch"]["forward"]["aten.relu.default"] == 1
    assert {"batch": 1, "length": 1} in [sample["dims"] for sample in target["samples"]]
    first, second = run.engines("split")[:2]
    assert first["profile"] == [[[1, 1, 3], [1, 4, 3], [3, 5, 3]]]
    assert [[1, 3], [4, 3], [15, 3]] in second["profile"]


def test_a_size_between_engines_is_covered_where_it_peaks_inside_the_range(run):
    (shapes,) = run.passed("remainder")["details"]["engine_profiles"]["forward"][1].values()
    assert shapes == {"min": [1, 3], "opt": [4, 3], "max": [8, 3]}


def test_a_derived_size_keeps_its_least_value(run):
    assert {"k": 1} in [sample["dims"] for sample in run.passed("derived")["samples"]]
    assert run.engines("derived")[0]["profile"] == [[[4, 3], [8, 3], [24, 3]]]


def test_options_reach_the_builder(run):
    usual, changed = run.engines("classifier")[0], run.engines("derived")[0]
    assert (usual["disable_tf32"], usual["min_block_size"]) == (True, 1)
    assert (changed["disable_tf32"], changed["optimization_level"], changed["workspace_size"]) == (False, 2, 4096)
    assert usual["timing_cache_path"] != changed["timing_cache_path"]


def test_fp16_computes_in_half_precision(run):
    assert max(sample["max_abs_error"] for sample in run.passed("half")["samples"]) > 1e-5
    assert "torch.float16" in run.engines("half")[0]["dtypes"]


def test_no_engine_is_a_failure(run):
    problem = run.problem("no_engine")
    assert (problem["code"], problem["suggestion"]) == ("no-engine", "lower `min_block_size`")


def test_load_enforces_the_contract_and_names_an_engine_that_does_not_load(run):
    source = """
        import os, sys, torch, exportpipe
        model = exportpipe.load(sys.argv[1])
        (output,) = model(x=torch.ones(1, 3)).values()
        print(output.dtype, list(output.shape), output.device)
        try:
            model(x=torch.ones(9, 3))
        except exportpipe.ContractError as error:
            print(error)
        os.environ["DOUBLES_ANOTHER_GPU"] = "1"
        try:
            exportpipe.load(sys.argv[1])
        except RuntimeError as error:
            print(error)
    """
    assert python(source, run.out / "half" / run.passed("half")["artifacts"]["forward"]).splitlines() == [
        "torch.float32 [1, 3] cpu",
        "n is 9, outside 1 to 8",
        "Unable to deserialize the TensorRT engine",
    ]


@pytest.mark.slow
def test_state_ints_nested_inputs_loops_branches_and_data_sizes_pass(tmp_path):
    names = ["running_state", "int_argument", "dataclass_io", "lstm_length", "size_branch", "mask_select", "nms_boxes"]
    run = Run(tmp_path, **{name: based_on(f"tests/cases/{name}.yaml") for name in names})
    assert all(run.passed(name)["details"]["engines"]["forward"] for name in names)


@pytest.mark.slow
def test_each_method_gets_its_own_file_and_profile(tmp_path):
    keys = config()
    keys["methods"] = {"forward": {"inputs": keys.pop("inputs")}, "layer": {"inputs": {"input": {"shape": [2, 3]}}}}
    target = Run(tmp_path, two=keys).passed("two")
    assert len(set(target["artifacts"].values())) == 2
    assert target["details"]["engines"] == {"forward": 1, "layer": 1}
    assert target["details"]["profile"]["layer"]["input"]["max"] == [2, 3]


@pytest.mark.slow
def test_other_dtypes_and_fixed_shapes(tmp_path):
    run = Run(
        tmp_path,
        brain=config(precision="bf16"),
        double=config(dtype="float64"),
        truncated=config(dtype="float64", truncate_double=True),
        fixed=config(dims={"n": {"min": 2, "max": 2}}),
    )
    assert all(run.passed(name)["artifacts"] for name in ("brain", "truncated", "fixed"))
    assert "torch.bfloat16" in run.engines("brain")[0]["dtypes"]
    assert "truncate_double: true" in run.problem("double")["suggestion"]


@pytest.mark.slow
def test_a_size_with_no_bound_cannot_enter_an_engine(tmp_path):
    keys = config("Counted", torch_executed_ops=[RELU]) | {"checks": [{"op": "item", "require": ["result >= 1"]}]}
    assert Run(tmp_path, counted=keys).problem("counted")["code"] == "unbounded-size"


@pytest.mark.slow
def test_upstream_still_needs_each_patch(tmp_path):
    source = """
        import sys, torch, torch_tensorrt
        from torch._higher_order_ops.scan import scan
        from exportpipe._upstream.tensorrt import input_for

        def outcome(forward, rows, **options):
            module = type("Net", (torch.nn.Module,), {"forward": lambda self, x: (forward(x),)})()
            shapes = [{0: torch.export.Dim.DYNAMIC(min=2, max=20)}]
            program = torch.export.export(module, (torch.ones(3, 3),), dynamic_shapes=shapes)
            inputs = [input_for(([2, 3], [3, 3], [20, 3]), torch.float32)]
            compiled = torch_tensorrt.dynamo.compile(program, arg_inputs=inputs, min_block_size=1, **options)
            try:
                torch_tensorrt.save(compiled, sys.argv[1], retrace=False)
                return str(torch_tensorrt.load(sys.argv[1]).module()(torch.ones(rows, 3))[0].dtype)
            except Exception as error:
                return str(error)

        split = {"torch_executed_ops": {torch.ops.aten.relu.default}}
        print("result:", outcome(lambda x: x.sum(0).expand(x.shape[0] % 8 + 2, 3).relu() * 2, 7, **split))
        print("result:", outcome(lambda x: x.nonzero() * 2, 3))
        print("result:", outcome(lambda x: scan(lambda a, b: (a + b, a * b), x.sum(0), x)[1] * 2, 3))
        print("result:", outcome(lambda x: x * 2, 3, enable_autocast=True, autocast_low_precision_type=torch.float16))
    """
    profile, data_size, loop, autocast = python(source, tmp_path / "net.pt2").split("result:")[1:]
    assert "outside the profile" in profile
    assert "verify the file path" in data_size
    assert "nonexistent attribute" in loop
    assert autocast.strip() == "torch.float16"
