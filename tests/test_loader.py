"""`exportpipe.load` enforces the contract that the artifact carries."""

import shutil

import pytest
import torch
from conftest import FOUR_TARGETS, Project

import exportpipe


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("loader"))
    body = "return {'map': self.conv(image), 'total': extra['ids'].sum() + shift}"
    project.forward(body, "image, extra, shift, flag=True", "self.conv = nn.Conv2d(1, 2, 1)")
    dims = {"batch": {"min": 1, "max": 4}, "side": {"min": 4, "max": 16, "multiple_of": 4}, "k": {"min": 0, "max": 3}}
    inputs = {
        "image": {"shape": ["batch", 1, "side", "side"]},
        "extra": {"dict": {"ids": {"shape": ["3 * batch"], "dtype": "int64", "range": [0, "side"]}}},
        "shift": {"int": "k"},
        "flag": {"const": False},
    }
    report = project.configure(
        dims=dims, relations=["batch * side <= 48"], inputs=inputs, backends=FOUR_TARGETS
    ).passes()
    alone = tmp_path_factory.mktemp("alone")
    paths = [shutil.copy(report.folder / target.artifacts["forward"], alone) for target in report.targets.values()]
    shutil.rmtree(project.folder)
    return [exportpipe.load(path) for path in paths]


def call(batch=2, side=8, **changes):
    return {
        "image": torch.ones(batch, 1, side, side),
        "extra": {"ids": torch.ones(3 * batch).long()},
        "shift": 2,
    } | changes


def test_outputs_are_named_and_any_memory_layout_gives_the_same(artifacts):
    image = torch.randn(2, 8, 8, 1).permute(0, 3, 1, 2)
    for artifact in artifacts:
        outputs = artifact(**call(image=image))
        assert (list(outputs), outputs["total"]) == (["map", "total"], 8)
        torch.testing.assert_close(outputs, artifacts[0](**call(image=image.numpy().copy())))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (call(batch=5), "batch is 5, outside 1 to 4"),
        (call(side=6), "side is 6, not a multiple of 4"),
        (call(batch=4, side=16), r"batch \* side <= 48 is false"),
        (call(shift=4), "k is 4, outside 0 to 3"),
        (call(image=torch.ones(2, 1, 8, 4)), r"side is 8 in image.shape\[2\], but 4 in image.shape\[3\]"),
        (call(image=torch.ones(2, 3, 8, 8)), r"image.shape\[1\] is 3, not 1"),
        (call(image=torch.ones(2, 8, 8)), "image has shape"),
        (call(image=torch.ones(2, 1, 8, 8).double()), "dtype float64, not float32"),
        (call(extra={"ids": torch.ones(7).long()}), r"is 7, which is not 3 \* batch"),
        (call(extra={"ids": torch.full((6,), 9)}), "extra.ids has values from 9 to 9, outside 0 to 8"),
        (call(extra={}), "`extra.ids` is missing"),
        (call(imgae=1), "did you mean `image`"),
        (call(flag=True), "fixed at export"),
    ],
)
def test_input_outside_the_contract_is_refused_by_name(artifacts, inputs, message):
    for artifact in artifacts:
        with pytest.raises(exportpipe.ContractError, match=message):
            artifact(**inputs)


def test_a_file_without_a_contract_is_refused(tmp_path):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), tmp_path / "plain.pt2")
    with pytest.raises(ValueError, match="no exportpipe contract"):
        exportpipe.load(tmp_path / "plain.pt2")


def test_the_public_names_are_these():
    names = ["BackendPlugin", "ConfigError", "ContractError", "Report", "check", "load", "rewrite", "run", "verify"]
    assert sorted(exportpipe.__all__) == sorted([*names, "__version__"])
    assert all(callable(getattr(exportpipe, name)) for name in names)
