"""Fills the inputs of a sample.

typical            normal values, or uniform in the declared range
low, high          the ends of each range; far below or above zero where there is none
low:x, high:x      the same for input x alone
one                low, but for one high element
small, large       typical, scaled down or up where there is no range
zeros              zeros where there is no range
empty_row:         typical, with the last row of each padding mask all padding
"""

from collections.abc import Sequence

import torch

from exportpipe.config.spec import IntInput, Leaf, TensorInput
from exportpipe.shapes.expr import Sizes

_SCALES = {"small": 1e-3, "large": 10.0, "zeros": 0.0}


def generate(name: str, leaf: Leaf, dims: Sizes, values: str, shape: Sequence[int] | None = None) -> torch.Tensor:
    """Draws from torch's global generator."""
    if isinstance(leaf, IntInput):
        return torch.tensor(leaf.size.evaluate(dims) if shape is None else shape[0])
    shape = [size.evaluate(dims) for size in leaf.shape] if shape is None else shape
    way, _, only = values.partition(":")
    way = way if only in ("", name) else "typical"
    if way == "one" and leaf.fill is None:
        low, high = (_filled(leaf, shape, dims, end) for end in ("low", "high"))
        if low.numel():
            index = int(torch.randint(low.numel(), ()))
            low.view(-1)[index] = high.view(-1)[index]
        return low
    return _filled(leaf, shape, dims, way)


def _filled(leaf: TensorInput, shape: Sequence[int], dims: Sizes, way: str) -> torch.Tensor:
    dtype = getattr(torch, leaf.dtype)
    if leaf.fill == "padding_mask":
        return _padding_mask(shape, way).to(dtype)
    if leaf.fill:
        return torch.full(shape, leaf.fill == "ones", dtype=dtype)
    if leaf.range is None and dtype is not torch.bool:
        normal = torch.randn(shape)
        shifted = {"low": -3 - normal.abs(), "high": 3 + normal.abs()}[way] if way in ("low", "high") else normal
        return (shifted * _SCALES[way] if way in _SCALES else shifted).to(dtype)
    low, high = (end.evaluate(dims) for end in leaf.range) if leaf.range else (0, 1)
    if not dtype.is_floating_point:
        low, high = {"low": (low, low), "high": (high, high)}.get(way, (low, high))
        return torch.randint(low, max(low, high) + 1, shape).to(dtype)
    share = torch.rand(shape, dtype=torch.float64 if dtype is torch.float64 else torch.float32)
    if way in ("low", "high"):
        # One element on the end and the others near it: equal values would be ties, whose order nobody promises.
        share.view(-1)[:1] = 0
        share = share / 100 if way == "low" else 1 - share / 100
    return (low + (high - low) * share).to(dtype).clamp(low, high)


def _padding_mask(shape: Sequence[int], way: str) -> torch.Tensor:
    fewest, most = {"low": (1, 1), "high": (shape[-1], shape[-1])}.get(way, (1, max(shape[-1], 1)))
    kept = torch.randint(fewest, most + 1, (*shape[:-1], 1))
    if way == "empty_row":
        kept.view(-1)[-1:] = 0
    return torch.arange(shape[-1]) < kept
