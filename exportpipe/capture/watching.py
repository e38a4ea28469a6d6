"""Ops that the tracer would pass over without a word, although their result turns on a size or a value."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from exportpipe._upstream.exporting import is_constant
from exportpipe._upstream.names import aten
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.facts import Facts
from exportpipe.rewrites.sizes import varies

_SQUEEZES = ("squeeze", "squeeze.dim", "squeeze.dims", "squeeze_", "squeeze_.dim", "squeeze_.dims")


def watched_ops(env: AuditedShapeEnv, facts: Facts) -> dict[Any, Callable[..., Any]]:
    branch = env.on_data_branch
    assert branch
    is_reading = False

    def squeeze(tensor: torch.Tensor, dims: int | Sequence[int] | None = None) -> Any:
        # Torch would take each size not to be 1, without a guard. Asking makes it one.
        axes = range(tensor.ndim) if dims is None or not tensor.ndim else [dims] if isinstance(dims, int) else dims
        for size in (tensor.shape[axis] for axis in axes if varies(tensor.shape[axis])):
            is_one: Any = size == 1
            if env.is_declared(is_one.node.expr) or env.static_verdict(is_one.node.expr) is not None:
                bool(is_one)
            else:
                branch(is_one)
        return NotImplemented

    def item(tensor: torch.Tensor) -> Any:
        nonlocal is_reading
        if is_reading:
            return NotImplemented
        is_reading = True
        try:
            return facts.read_item(tensor)
        finally:
            is_reading = False

    def truth(tensor: torch.Tensor) -> Any:
        return NotImplemented if is_constant(tensor) else branch(tensor)

    watched = {**dict.fromkeys(_SQUEEZES, squeeze), "item": item, "_local_scalar_dense": item, "is_nonzero": truth}
    return {aten(name): function for name, function in watched.items()}
