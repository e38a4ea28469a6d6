"""Broadcasting turns a size that is known to be 1 into a plain 1.

A trace for sizes of 1 alone would then lose its symbols: rewrites would take its shapes for fixed, and its views
could not be replayed beside the general trace.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import fake_impls

from exportpipe._upstream.patching import expect, replaced

expect(torch._refs, _broadcast_shapes="_shapes")
expect(fake_impls, infer_size="a, b")


@contextmanager
def broadcasting_keeps_symbols() -> Iterator[None]:
    with (
        replaced(torch._refs, "_broadcast_shapes", _keeping_symbols(torch._refs._broadcast_shapes)),
        replaced(fake_impls, "infer_size", _keeping_symbols(fake_impls.infer_size)),
    ):
        yield


def _keeping_symbols(broadcast: Callable[..., Any]) -> Callable[..., Any]:
    def symbol_at(axis: int, shapes: Any) -> Any:
        sizes = (shape[axis] for shape in shapes if isinstance(shape, Sequence) and len(shape) >= -axis)
        return next((size for size in sizes if isinstance(size, torch.SymInt)), 1)

    def result(*shapes: Any) -> Any:
        common = broadcast(*shapes)
        return common and type(common)(
            symbol_at(axis, shapes) if type(size) is int and size == 1 else size
            for axis, size in enumerate(common, -len(common))
        )

    return result
