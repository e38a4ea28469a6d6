"""Refuses sizes that cannot fit this machine, before anything is allocated."""

import bisect
import math
import re
from collections.abc import Callable, Mapping

from exportpipe.config.spec import Method, Spec, TensorInput, leaves
from exportpipe.findings import Captured
from exportpipe.pipeline.slots import available_memory
from exportpipe.problems import Problem, ProblemError, in_bytes
from exportpipe.shapes.domain import Dim
from exportpipe.shapes.expr import Sizes
from exportpipe.shapes.sampling import corners, largest

# The oracle's copy, the model's own, the stored one and the runtime's.
_COPIES_OF_INPUTS = 4


def require_inputs_fit(spec: Spec) -> None:
    room = available_memory()
    for method in spec.methods.values():
        point = max(corners(method.domain), key=lambda dims, method=method: _input_bytes(method, dims))  # type: ignore[misc]
        if (needed := _input_bytes(method, point)) * _COPIES_OF_INPUTS > room:
            raise ProblemError(too_large(method, "its inputs take", needed, room // _COPIES_OF_INPUTS, point))


def require_results_fit(spec: Spec, captured: Mapping[str, Captured]) -> None:
    for name, summary in captured.items():
        if summary.largest_tensor > (room := available_memory() // 2):
            raise ProblemError(too_large(spec.methods[name], "one of its tensors takes", summary.largest_tensor, room))


def too_large(method: Method, what: str, needed: int, room: int, point: Sizes | None = None) -> Problem:
    point = point or largest(method.domain)
    message = f"at the largest sizes {what} {in_bytes(needed)}, and this machine has room for {in_bytes(room)}"
    if not method.domain.dims:
        return Problem("too-large", message, method.location, point, method=method.name)
    dim = max(method.domain.dims, key=lambda dim: point[dim.name] / max(dim.min, 1))
    message += f"; `{dim.name}` goes up to {point[dim.name]}"
    return Problem("too-large", message, method.location, point, f"lower the `max` of `{dim.name}`", method.name)


def largest_fitting(dim: Dim, fits: Callable[[int], bool]) -> int | None:
    index = bisect.bisect_left(dim.sizes, True, key=lambda size: not fits(size))
    return dim.sizes[index - 1] if index else None


def _input_bytes(method: Method, dims: Sizes) -> int:
    tensors = [leaf for _, leaf in leaves(method.inputs) if isinstance(leaf, TensorInput)]
    bits = [int(re.sub(r"\D", "", leaf.dtype) or 8) for leaf in tensors]
    return sum(math.prod(size.evaluate(dims) for size in t.shape) * b // 8 for t, b in zip(tensors, bits, strict=True))
