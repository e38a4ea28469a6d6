"""Real engines. These need an NVIDIA GPU and TensorRT."""

import pytest
import torch
from conftest import ROOT

import exportpipe
from exportpipe.backends.tensorrt.backend import TensorRT

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def tensorrt_works():
    if problem := TensorRT({}).cannot_build():
        pytest.skip(problem.message)


@pytest.mark.parametrize("name", ["classifier", "conv_spatial"])
def test_a_shipped_config_passes_as_one_engine(project, name):
    project.write("net.yaml", f"version: 1\nextends: {ROOT / 'configs' / name}.yaml\n")
    details = project.passes(targets=["tensorrt"]).targets["tensorrt"].details
    assert (details["engines"], details["ops_in_pytorch"]) == ({"forward": 1}, {"forward": {}})


@pytest.mark.parametrize("options", [{}, {"tf32": True}, {"precision": "fp16"}, {"precision": "bf16"}])
def test_each_precision_passes_and_loads_with_the_model_s_dtypes(project, options):
    target = project.configure(backends={"tensorrt": options}).passes().targets["tensorrt"]
    model = exportpipe.load(project.out / "net" / target.artifacts["forward"])
    (output,) = model(x=torch.ones(1, 3)).values()
    assert (output.dtype, output.shape, output.device.type) == (torch.float32, (1, 3), "cpu")
    with pytest.raises(exportpipe.ContractError, match="n is 9"):
        model(x=torch.ones(9, 3))


def test_a_split_graph_passes_with_a_derived_size_and_batch_one(project):
    project.forward("return (self.layer(x.flatten(0, 1)).relu() * 2).view(x.shape)").configure(
        dims={"batch": {"min": 1, "max": 4, "opt": 1}, "k": {"min": 1, "max": 6}},
        inputs={"x": {"shape": ["batch", "4 * k", 3]}},
        backends={"tensorrt": {"torch_executed_ops": ["torch.ops.aten.relu.default"]}},
    )
    assert project.passes().targets["tensorrt"].details["engines"] == {"forward": 2}


def test_no_engine_is_a_failure(project):
    assert project.configure(backends={"tensorrt": {"min_block_size": 50}}).problem().code == "no-engine"
