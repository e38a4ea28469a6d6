"""Splits whose sizes vary, as slices."""

import itertools
from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import varies


@rewrite(aten("split_with_sizes"), backends=["onnx", "aoti"])
def split_with_sizes(x: torch.Tensor, sizes: list[Any], dim: int = 0) -> Any:
    if not varies(*sizes):
        return NotImplemented
    return [x.narrow(dim, start, size) for start, size in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]


@rewrite(aten("split.Tensor"), backends=["onnx", "aoti"])
def split(x: torch.Tensor, size: Any, dim: int = 0) -> Any:
    if not varies(size, x.shape[dim]):
        return NotImplemented
    whole = max(int((x.shape[dim] + size - 1) // size), 1) - 1
    return split_with_sizes.function(x, [size] * whole + [x.shape[dim] - size * whole], dim)


@rewrite(aten("chunk"), backends=["onnx", "aoti"])
def chunk(x: torch.Tensor, count: int, dim: int = 0) -> Any:
    return x.split((x.shape[dim] + count - 1) // count, dim) if varies(x.shape[dim]) else NotImplemented


@rewrite(aten("unbind.int"), backends=["aoti"])
def unbind(x: torch.Tensor, dim: int = 0) -> Any:
    """Under a branch that fixes the size, which Inductor does not know of."""
    return [x.select(dim, index) for index in range(x.shape[dim])] if varies(x.shape[dim]) else NotImplemented
