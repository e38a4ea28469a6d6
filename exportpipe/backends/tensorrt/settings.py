"""Turns a target's options into the keywords of `compile`."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from exportpipe._upstream.names import OpOverload
from exportpipe.backends.tensorrt.backend import LOW_PRECISIONS
from exportpipe.problems import Problem, ProblemError

_PASSED_ON = ("min_block_size", "optimization_level", "workspace_size", "truncate_double")


def settings_for(compile_program: Callable[..., Any], options: Mapping[str, Any], scratch: Path) -> dict[str, Any]:
    settings = {name: options[name] for name in _PASSED_ON if name in options}
    settings |= {
        "disable_tf32": not options["tf32"],
        "torch_executed_ops": {_op_named(name) for name in options.get("torch_executed_ops", ())},
        # By default, all builds on a machine write one file, with no lock.
        "timing_cache_path": str(scratch / "timing_cache.bin"),
    }
    if low := LOW_PRECISIONS.get(options["precision"]):
        settings |= {"enable_autocast": True, "autocast_low_precision_type": getattr(torch, low)}
    # `compile` takes any keyword, and ignores those that it does not know.
    if unknown := sorted(settings.keys() - inspect.signature(compile_program).parameters.keys()):
        message = f"this version of Torch-TensorRT would ignore {', '.join(unknown)}"
        advice = 'in the exportpipe checkout, run: pip install ".[tensorrt]"'
        raise ProblemError(Problem("backend-unavailable", message, suggestion=advice))
    return settings


def _op_named(name: str) -> OpOverload:
    """`compile` would pass over a name that matches no op."""
    op: Any = None
    if match := re.fullmatch(r"(?:torch\.ops\.)?(\w+)\.(\w+)\.(\w+)", name):
        op = torch.ops
        for part in match.groups():
            op = getattr(op, part, None)
    if not isinstance(op, OpOverload):
        advice = "name an op with its overload, such as `torch.ops.aten.relu.default`"
        raise ProblemError(Problem("lowering-failed", f"`torch_executed_ops`: `{name}` is no op", suggestion=advice))
    return op
