"""What each release stored still opens, whole. That release made its files in `released/`; never remake them."""

import json
import runpy
import shutil

import jsonschema
import pytest
import torch
from conftest import ROOT, Project

import exportpipe
from exportpipe.report.model import read_report

ARTIFACTS = ["pt2.pt2", "executorch.pte", "portable.pte", "onnx.onnx"]
TARGETS = [name.partition(".")[0] for name in ARTIFACTS]


@pytest.fixture(params=sorted((ROOT / "tests" / "released").iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_its_report_reads_back_whole_and_meets_the_schema(release):
    stored = json.loads((release / "out/meter/report.json").read_text())
    assert read_report(release / "out/meter").as_data() == stored
    jsonschema.validate(stored, json.loads((ROOT / "schemas" / "report.schema.json").read_text()))


@pytest.mark.parametrize("name", ARTIFACTS)
def test_its_artifact_gives_eagers_results_and_enforces_its_contract(release, name):
    artifact, model = exportpipe.load(release / "out/meter" / name), runpy.run_path(release / "model.py")["Meter"](3)
    for rows in (2, 8, 4, 6):
        inputs = {"x": torch.rand(rows, 3), "keep": torch.tensor(rows - 1)}
        torch.testing.assert_close(artifact(**inputs), model(**inputs))
    with pytest.raises(exportpipe.ContractError, match="rows is 3, not a multiple of 2"):
        artifact(x=torch.zeros(3, 3), keep=torch.tensor(1))
    with pytest.raises(exportpipe.ContractError, match="keep has values from 3 to 3, outside 0 to 2"):
        artifact(x=torch.zeros(2, 3), keep=torch.tensor(3))


def test_loading_its_pte_prints_no_error(release, capfd):
    exportpipe.load(release / "out/meter/executorch.pte")
    assert "Tag" not in capfd.readouterr().err


def test_its_output_folder_can_be_verified(release):
    (report,) = exportpipe.verify(release / "meter.yaml", release / "out", targets=TARGETS)
    assert [(report.targets[name].status, report.targets[name].problems) for name in TARGETS] == [("passed", [])] * 4


def test_its_config_builds_the_same_contract_with_no_regression(release):
    (report,) = exportpipe.run(release / "meter.yaml", release / "new")
    assert [problem.code for target in report.targets.values() for problem in target.problems] == ["over-budget"]
    for name in ARTIFACTS:
        old, new = (exportpipe.load(release / folder / "meter" / name).contract for folder in ("out", "new"))
        assert new == old
    result = Project(release).cli("diff", "out/meter", "new/meter")
    assert result.returncode == 0, result.stdout
