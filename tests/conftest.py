"""`project` writes a model and a config into a temporary folder, and runs them through the API or the command."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import settings

import exportpipe

ROOT = Path(__file__).parent.parent
PLUGIN = str(ROOT / "tests" / "plugin")
PORTABLE = {"type": "executorch", "delegate": "portable"}
FOUR_TARGETS = {"pt2": {}, "executorch": {}, "portable": PORTABLE, "onnx": {}}
HEADER = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
# The line of model.py on which the body given to `Project.forward` starts.
BODY_LINE = 11

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.append(PLUGIN)
# Test processes run side by side, and their thread pools would spin on each other's cores.
torch.set_num_threads(1)
settings.register_profile("quick", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("quick")


class Project:
    def __init__(self, folder):
        self.folder, self.config, self.out = folder, folder / "net.yaml", folder / "build"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def source(self, text):
        """model.py, which must define `Net`."""
        self.write("model.py", HEADER + textwrap.dedent(text))
        return self

    def forward(self, body, arguments="x", members="self.layer = nn.Linear(3, 3)"):
        lines = [
            "class Net(nn.Module):",
            "    def __init__(self):",
            "        super().__init__()",
            f"        {members}",
            "",
        ]
        lines += [f"    def forward(self, {arguments}):", textwrap.indent(textwrap.dedent(body).strip(), " " * 8)]
        return self.source("\n".join(lines) + "\n")

    def configure(self, **keys):
        """net.yaml. By default: x of [n, 3] for n from 1 to 8, on pt2. A key set to None is left out."""
        config = {
            "version": 1,
            "model": {"entrypoint": "model.py:Net"},
            "dims": {"n": {"min": 1, "max": 8}},
            "inputs": {"x": {"shape": ["n", 3]}},
            "backends": {"pt2": {}},
        } | keys
        self.config.write_text(yaml.safe_dump({k: v for k, v in config.items() if v is not None}, sort_keys=False))
        return self

    def run(self, **options):
        (report,) = exportpipe.run(self.config, self.out, **options)
        return report

    def passes(self, **options):
        report = self.run(**options)
        assert {name: (t.status, t.problems) for name, t in report.targets.items()} == dict.fromkeys(
            report.targets, ("passed", [])
        )
        return report

    def problem(self, **options):
        """The one problem that every target must have failed with."""
        targets = self.run(**options).targets.values()
        assert [(target.status, target.artifacts) for target in targets] == [("failed", {})] * len(targets)
        assert len({target.problems[0].code for target in targets}) == 1
        return next(iter(targets)).problems[0]

    def start(self, *arguments, env=None, **options):
        path = os.pathsep.join(filter(None, [PLUGIN, (env or {}).get("PYTHONPATH"), os.environ.get("PYTHONPATH")]))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "exportpipe", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {}), "PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def cli(self, *arguments, **options):
        """Runs the real command in the folder."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=600)
        assert "Traceback" not in stdout + stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).forward("return self.layer(x).relu()").configure()
