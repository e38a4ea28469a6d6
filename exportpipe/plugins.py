"""The backends that exist: the built-in ones, and those that other packages add through entry points."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any


@dataclass(frozen=True)
class BackendPlugin:
    """What an `exportpipe.backends` entry point names. `check` imports its module, so keep torch out of it.

    `implementation` is `module:Class`, a subclass of `exportpipe.backends.base.Backend`. `options` maps each of
    the backend's own keys to its JSON Schema. `preload` names modules to import once, before workers fork.
    """

    implementation: str
    options: dict[str, Any] = field(default_factory=dict)
    preload: tuple[str, ...] = ()


# Their options are in the config's JSON Schema.
BUILT_IN = {
    "pt2": BackendPlugin("exportpipe.backends.pt2:Pt2"),
    "executorch": BackendPlugin(
        "exportpipe.backends.executorch.backend:ExecuTorch", preload=("exportpipe.backends.executorch.preload",)
    ),
    "onnx": BackendPlugin("exportpipe.backends.onnx.backend:Onnx", preload=("exportpipe.backends.onnx.lowering",)),
    "aoti": BackendPlugin("exportpipe.backends.aoti:Aoti"),
    "tensorrt": BackendPlugin("exportpipe.backends.tensorrt.backend:TensorRT"),
}


@cache
def installed(group: str) -> dict[str, Any]:
    """The entry points of `exportpipe.<group>`, by name and not yet loaded."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=f"exportpipe.{group}")}


def backend_names() -> list[str]:
    return [*BUILT_IN, *(name for name in installed("backends") if name not in BUILT_IN)]


def backend_plugin(name: str) -> BackendPlugin:
    return BUILT_IN.get(name) or installed("backends")[name].load()
