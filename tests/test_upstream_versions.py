"""A library that is not the one we wrote for is named in one sentence, and never blamed on the model."""

import json
import tomllib
from importlib.metadata import version

import pytest
from conftest import ROOT
from packaging.requirements import Requirement

from exportpipe._upstream.patching import UpstreamChangedError, expect, replaced
from exportpipe._upstream.versions import SUPPORTED

PAIRS = "exportpipe supports the releases of torch 2.16 with executorch 1.7 or torch 2.15 with executorch 1.6"


def with_libraries(project, change):
    """An environment in which the workers' server runs `change` first."""
    project.write("site/sitecustomize.py", f"import sys\nif 'exportpipe.pipeline.server' in sys.orig_argv:\n {change}")
    return {"PYTHONPATH": str(project.folder / "site")}


def problems(project, env):
    assert project.cli("run", "net.yaml", env=env).returncode == 1
    targets = json.loads((project.out / "net/report.json").read_text())["targets"]
    return {name: [(p["code"], p["message"], p.get("location")) for p in t["problems"]] for name, t in targets.items()}


def test_every_command_names_the_supported_versions_for_an_unknown_torch(project):
    env = with_libraries(project, "import torch; torch.__version__ = '2.99.0'")
    sentence = f"{PAIRS}, but this is torch 2.99.0"
    project.write("model.py", "raise SystemExit('no model code may run')")
    assert problems(project, env) == {"pt2": [("unsupported-version", sentence, None)]}
    drafted = project.cli("init", "model.py:Net", "--input", "x=2,3", "--name", "new", env=env)
    assert drafted.returncode == 2 and sentence in drafted.stderr and "model.py" not in drafted.stderr
    assert sentence in project.cli("doctor", env=env).stdout


def test_a_changed_member_of_torch_is_found_before_any_export(project):
    change = "from torch._subclasses import fake_impls; fake_impls.infer_size = lambda a, b, c: None"
    ((code, message, location),) = problems(project, with_libraries(project, change))["pt2"]
    assert (code, location) == ("unsupported-version", None)
    assert message.startswith(PAIRS) and message.endswith("fake_impls.infer_size takes (a, b, c), not (a, b)")


@pytest.mark.parametrize(
    ("change", "ending"),
    [
        ("from executorch.exir import memory_planning; del memory_planning._merge_bufsizes", "_merge_bufsizes is gone"),
        (
            "import importlib.metadata as m; v = m.version; m.version = lambda n: '9.0' if n == 'executorch' else v(n)",
            "with executorch 9.0",
        ),
    ],
    ids=["member", "version"],
)
def test_a_changed_executorch_fails_its_own_targets_alone(project, change, ending):
    found = problems(project.configure(backends=["pt2", "executorch"]), with_libraries(project, change))
    ((code, message, _),) = found["executorch"]
    assert (found["pt2"], code) == ([], "unsupported-version")
    assert message.startswith(PAIRS) and message.endswith(ending)


def test_only_a_member_that_was_checked_can_be_patched():
    class Library:
        def step(self, size, extra=None): ...

    with pytest.raises(AssertionError, match="declare `step`"), replaced(Library, "step", None):
        pass
    with pytest.raises(UpstreamChangedError, match=r"takes \(self, size, extra\), not \(self, siz, \.\.\.\)"):
        expect(Library, step="self, siz, ...")
    expect(Library, step="self, size, ...")
    with replaced(Library, "step", None):
        assert Library.step is None
    assert Library().step(1) is None


def test_the_package_requires_the_releases_that_the_check_accepts():
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}
    for library in ("torch", "executorch"):
        major = version(library).partition(".")[0]
        releases = set(allowed[library].filter(f"{major}.{minor}" for minor in range(100)))
        assert releases == {versions[library] for versions in SUPPORTED}
