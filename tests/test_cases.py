"""Models that upstream cannot export, end to end on four targets."""

import kinds
import pytest
from conftest import ROOT

import exportpipe

CASES = sorted((ROOT / "tests" / "cases").glob("*.yaml"))
QUICK_KINDS = {
    "pool2d_ceil",
    "python_math",
    "cached_by_size",
    "by_int",
    "signed_sizes",
    "unique",
}


def outcomes(config, out):
    (report,) = exportpipe.run(config, out)
    return [(target.problems, target.notes) for target in report.targets.values()]


@pytest.mark.parametrize("config", [case for case in CASES if case.stem != "squeeze_batch"], ids=lambda path: path.stem)
def test_a_reported_case_passes(config, tmp_path):
    assert outcomes(config, tmp_path) == [([], [])] * 4


@pytest.mark.slow
@pytest.mark.parametrize("config", sorted((ROOT / "tests" / "styles").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_model_in_another_style_passes(config, tmp_path):
    for problems, notes in outcomes(config, tmp_path):
        assert problems == [] and not any("without optimisations" in note for note in notes)


def test_an_output_whose_rank_changes_is_refused_with_the_cause_and_the_line(tmp_path):
    for (problem,), _ in outcomes(ROOT / "tests" / "cases" / "squeeze_batch.yaml", tmp_path):
        assert (problem.code, problem.dims, problem.location) == ("output-changes", {"batch": 1}, "squeeze_batch.py:13")
        assert "rank 1" in problem.message


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK_KINDS else pytest.mark.slow) for n in kinds.KINDS]
)
def test_a_kind_of_model_passes(name, tmp_path):
    assert outcomes(kinds.configs(tmp_path, [name]) / f"{name}.yaml", tmp_path / "build") == [([], [])] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [*(case for case in CASES if case.stem != "squeeze_batch"), *sorted((ROOT / "configs").glob("*.yaml"))],
    ids=lambda path: path.stem,
)
def test_a_case_or_shipped_config_passes_on_aotinductor(config, tmp_path):
    (report,) = exportpipe.run(config, tmp_path, targets=["aoti"], overrides=["backends.aoti={}"])
    assert (report.targets["aoti"].problems, report.status) == ([], "passed")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "lstm_deep", "packed_lstm", "chunk_uneven", "loop_over_rows"])
def test_a_loop_or_a_split_under_a_branch_passes_on_aotinductor(name, tmp_path):
    assert outcomes(kinds.configs(tmp_path, [name], {"aoti": {}}) / f"{name}.yaml", tmp_path / "build") == [([], [])]
