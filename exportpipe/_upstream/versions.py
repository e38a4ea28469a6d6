"""The releases that this package was written for, and the check of them that a worker makes before any work."""

import importlib
from importlib.metadata import version

import torch

from exportpipe._upstream import previous_pair
from exportpipe._upstream.patching import UpstreamChangedError
from exportpipe.problems import Problem

SUPPORTED = ({"torch": "2.16", "executorch": "1.7"}, previous_pair.VERSIONS)
_LIBRARIES = {library for versions in SUPPORTED for library in versions}


def unsupported(library: str, module: str) -> Problem | None:
    """Imports our module that reaches into the library, which checks what it expects there."""
    found = {"torch": str(torch.__version__)}
    if library != "torch":
        found[library] = version(library)
    releases = {name: ".".join(text.split(".")[:2]) for name, text in found.items()}
    if not any(releases.items() <= versions.items() for versions in SUPPORTED):
        return _refusal(found, "")
    try:
        importlib.import_module(module)
    except (UpstreamChangedError, AttributeError, ImportError) as error:
        if isinstance(error, ImportError) and (error.name or "").partition(".")[0] not in _LIBRARIES:
            raise
        return _refusal(found, f", in which {error}")
    return None


def _refusal(found: dict[str, str], difference: str) -> Problem:
    def listed(versions: dict[str, str]) -> str:
        return " with ".join(f"{name} {versions[name]}" for name in versions if name in {*found, "executorch"})

    known = " or ".join(listed(versions) for versions in SUPPORTED if found.keys() <= versions.keys())
    message = f"exportpipe supports the releases of {known}, but this is {listed(found)}{difference}"
    return Problem("unsupported-version", message)
