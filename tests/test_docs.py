"""The manual's commands run, and its tables are complete."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(page, folder):
    """Writes the page's files, runs its `$` commands, and finds each line of output that it shows."""
    text, path = page.read_text(), os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name, content in re.findall(r"(?s)<!-- file: (\S+) -->\n```\w+\n(.*?)```", text):
        (folder / name).write_text(content)
    steps = [step for block in re.findall(r"(?s)```console\n(.*?)```", text) for step in block.split("$ ")[1:]]
    for command, *shown in map(str.splitlines, steps):
        result = subprocess.run(
            command, shell=True, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == any(word in line for line in shown for word in ("FAILED", "REGRESSION")), result
        for line in shown:
            assert re.search(r"[\d.e+-]+".join(map(re.escape, re.split(r"\d+\.\d+(?:e-\d+)?", line))), result.stdout), (
                result.stdout
            )
    return len(steps)


def test_the_tutorial_can_be_followed(tmp_path):
    assert follow(ROOT / "docs" / "tutorial.md", tmp_path) == 7


def test_the_readme_shows_a_real_config_and_its_real_output(tmp_path):
    readme = (ROOT / "README.md").read_text()
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    assert follow(ROOT / "README.md", tmp_path) >= 1
    assert re.findall(r"(?s)```yaml\n(.*?)```", readme)[0] in (ROOT / "configs" / "audio.yaml").read_text()
    targets = re.findall(r"(?m)^make ([\w-]+)", readme)
    assert targets and subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True).returncode == 0


def test_the_example_rewrite_serves_an_op_with_no_kernel(project):
    project.write("mine.py", re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text())[0])
    keys = {"inputs": {"x": {"shape": ["n"], "range": [0.2, 0.8]}}, "backends": ["executorch"]}
    assert project.forward("return x.erfinv()").configure(**keys).problem().code == "missing-kernel"
    project.configure(**keys, rewrites=["mine.py:approximate_erfinv"]).passes()


def test_the_generated_tables_are_current():
    assert [
        path.name for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]() if path.read_text() != text
    ] == []


def test_every_error_code_has_an_entry_and_every_entry_a_code():
    source = "".join(path.read_text() for path in (ROOT / "exportpipe").rglob("*.py"))
    used = set(re.findall(r'(?:Problem|Fault|blamed|explain)\(\s*"([a-z-]+)"', source))
    assert used == set(re.findall(r"(?m)^\| `([a-z-]+)` \|", (ROOT / "docs" / "errors.md").read_text()))


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
