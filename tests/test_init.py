"""`exportpipe init` writes a config that runs."""

import shutil

import pytest
import torch
import yaml
from conftest import ROOT
from safetensors.torch import save_file

import exportpipe


def drafted(project, name, *arguments):
    result = project.cli("init", *arguments)
    assert result.returncode == 0, result.stderr
    (report,) = exportpipe.run(path := project.folder / f"{name}.yaml", project.out, targets=["executorch"])
    assert report.targets["executorch"].problems == []
    return yaml.safe_load(path.read_text()), path.read_text()


def test_the_audio_models_least_length_is_found_and_no_file_is_overwritten(project):
    shutil.copy(ROOT / "configs" / "models" / "audio.py", project.folder)
    arguments = ["audio.py:AudioNet", "--input", "x=1,1,20000", "--input", "x=1,1,30000"]
    config, text = drafted(project, "audio_net", *arguments)
    assert config["dims"] == {"length": {"min": 991, "max": 120_000, "opt": 20_000}} and "guess: max" in text
    assert project.cli("init", *arguments).returncode == 2
    assert (project.folder / "audio_net.yaml").read_text() == text


def test_divisibility_is_found_and_the_sides_of_square_examples_vary_apart(project):
    shutil.copy(ROOT / "tests" / "cases" / "unet_skip.py", project.folder)
    config, _ = drafted(project, "unet_skip", "unet_skip.py:Model", "--input", "x=1,1,16,16", "--input", "x=1,1,24,24")
    assert config["dims"] == {side: {"min": 4, "max": 96, "opt": 16, "multiple_of": 4} for side in ("height", "width")}


def test_one_example_from_a_file_gives_shared_dims_limits_and_ranges(project):
    members = "self.words, self.places = nn.Embedding(50, 4), nn.Embedding(40, 4)"
    project.forward(
        "return (self.words(ids) + self.places(torch.arange(ids.shape[1]))) * weight[..., None]", "ids, weight", members
    )
    save_file({"ids": torch.full((2, 9), 7), "weight": torch.ones(2, 9)}, project.folder / "example.safetensors")
    config, _ = drafted(project, "model", "model.py:Net", "--example", "example.safetensors")
    assert config["dims"]["length"] == {"min": 1, "max": 40, "opt": 9}
    assert config["inputs"] == {
        "ids": {"shape": ["batch", "length"], "dtype": "int64", "range": [0, 49]},
        "weight": {"shape": ["batch", "length"]},
    }


@pytest.mark.slow
def test_a_check_that_the_export_needs_is_added_as_a_guess(project):
    project.forward("return torch.ones((x.abs().max().atan() * 30).long().item())")
    config, text = drafted(project, "model", "model.py:Net", "--input", "x=4,3", "--input", "x=6,3")
    assert config["checks"] == [{"op": "item", "nth": 0, "require": ["result <= 128"]}]
    assert "# guess: the export needs this" in text


def test_a_missing_example_is_asked_for(project):
    result = project.cli("init", "model.py:Net")
    assert result.returncode == 2 and "--input x=SIZES" in result.stderr
