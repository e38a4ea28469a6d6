"""`exportpipe doctor`."""

from argparse import Namespace
from typing import Any

from exportpipe.cli.terminal import printable
from exportpipe.config.targets import default_options
from exportpipe.pipeline.keys import library_versions
from exportpipe.pipeline.workers import shared_server
from exportpipe.plugins import backend_names
from exportpipe.problems import Problem, ProblemError, summary

_VARIANTS = {
    "executorch": ("delegate", ["xnnpack", "portable", "coreml", "vulkan"]),
    "aoti": ("device", ["cpu", "cuda"]),
}


def main(arguments: Namespace) -> int:
    print(", ".join(f"{name} {version}" for name, version in library_versions().items()))
    for kind in backend_names():
        key, values = _VARIANTS.get(kind, ("", [""]))
        for value in values:
            cannot_build, cannot_run = _obstacles(kind, {key: value} if key else {})
            state = "unavailable" if cannot_build else "builds only" if cannot_run else "works"
            problem = cannot_build or cannot_run
            lines = [f"{f'{kind} {value}':22}{state:13}{problem.message if problem else ''}".rstrip()]
            lines += [f"{'':35}{problem.suggestion}"] if problem and problem.suggestion else []
            print(printable("\n".join(lines)))
    return 0


def _obstacles(kind: str, options: dict[str, Any]) -> tuple[Problem | None, Problem | None]:
    server = shared_server()
    try:
        with server.fork_here(server.scratch / "doctor.log", 300) as worker:
            return worker.jobs.obstacles(kind, default_options(kind) | options, True)
    except ProblemError as error:
        return error.problem, None
    except Exception as error:
        return Problem("backend-unavailable", f"the plug-in does not load: {summary(error)}"), None
