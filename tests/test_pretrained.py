"""A real pretrained model, downloaded on first use. `make export-pretrained` covers the others."""

import pytest
import yaml
from conftest import ROOT

import exportpipe

MINILM = ROOT / "configs" / "pretrained" / "minilm.yaml"


def test_minilm_passes_on_xnnpack_with_its_optimisations(tmp_path):
    (report,) = exportpipe.run(MINILM, tmp_path, targets=["executorch"])
    target = report.targets["executorch"]
    assert (target.status, target.notes) == ("passed", [])
    assert "attention" in [repair["name"] for repair in target.repairs]
    assert {"batch": 1, "tokens": 1} in [sample["dims"] for sample in target.samples]


@pytest.mark.slow
def test_static_int8_calibrated_on_random_ids_fails(project):
    project.write(
        "ids.py",
        """
        import torch

        def random_ids():
            for seed in range(8):
                ids = torch.randint(30522, (2, 64), generator=torch.Generator().manual_seed(seed))
                yield {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        """,
    )
    project.write("net.yaml", f"extends: {MINILM}\ndata: ids.py:random_ids\n")
    problem = project.problem(targets=["executorch_int8"], overrides=["backends.executorch_int8.quantize=static_int8"])
    assert problem.code == "quantization-error"


@pytest.mark.slow
def test_init_finds_minilms_limits(project):
    inputs = [
        word
        for name in ("input_ids", "attention_mask")
        for sizes in ("1,16", "2,32")
        for word in ("--input", f"{name}={sizes}")
    ]
    model = ["transformers:AutoModel.from_pretrained", "--arg", "sentence-transformers/all-MiniLM-L6-v2"]
    assert project.cli("init", *model, *inputs, "--name", "minilm").returncode == 0
    config = yaml.safe_load((project.folder / "minilm.yaml").read_text())
    assert (config["dims"]["length"]["max"], config["inputs"]["input_ids"]["range"]) == (512, [0, 30521])
    assert project.cli("run", "minilm.yaml").returncode == 0
