"""Fills the inputs of a sample. docs/validation.md lists the ways; `way:x` is for input x alone."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from exportpipe.config.spec import IntInput, Leaf, TensorInput
from exportpipe.shapes.expr import Sizes
from exportpipe.validate.samples import NOT_FINITE

type _Edge = Callable[[torch.Tensor], torch.Tensor]

_SCALES = {"tiny": 1e-8, "small": 1e-4, "large": 1e2, "huge": 1e4}


def generate(name: str, leaf: Leaf, dims: Sizes, values: str, shape: Sequence[int] | None = None) -> torch.Tensor:
    """Draws from torch's global generator."""
    if isinstance(leaf, IntInput):
        return torch.tensor(leaf.size.evaluate(dims) if shape is None else shape[0])
    shape = [size.evaluate(dims) for size in leaf.shape] if shape is None else shape
    way, _, only = values.partition(":")
    way = way if only in ("", name) else "typical"
    dtype = getattr(torch, leaf.dtype)
    if leaf.fill == "padding_mask":
        return _padding_mask(shape, way).to(dtype)
    if leaf.fill:
        return torch.full(shape, leaf.fill == "ones", dtype=dtype)
    ends = ends_of(leaf, dims)
    if way == "one":
        return _with_one(_drawn(shape, dtype, ends, "low"), _drawn(shape, dtype, ends, "high"))
    drawn = _drawn(shape, dtype, ends, way)
    return _at_the_edge(drawn, ends, way) if drawn.numel() else drawn


def ends_of(leaf: TensorInput, dims: Sizes) -> tuple[float, float] | None:
    if leaf.range:
        return leaf.range[0].evaluate(dims), leaf.range[1].evaluate(dims)
    return (0, 1) if leaf.dtype == "bool" else None


def _drawn(shape: Sequence[int], dtype: torch.dtype, ends: tuple[float, float] | None, way: str) -> torch.Tensor:
    if ends is None:
        normal = torch.randn(shape)
        return (-3 - normal.abs() if way == "low" else 3 + normal.abs() if way == "high" else normal).to(dtype)
    low, high = ends
    if not dtype.is_floating_point:
        low, high = {"low": (low, low), "high": (high, high)}.get(way, ends)
        return torch.randint(int(low), int(max(low, high)) + 1, shape).to(dtype)
    share = torch.rand(shape, dtype=torch.float64 if dtype is torch.float64 else torch.float32)
    if way in ("low", "high"):
        # One element on the end and the others near it: equal values would be ties, whose order nobody promises.
        share.view(-1)[:1] = 0
        share = share / 100 if way == "low" else 1 - share / 100
    return (low + (high - low) * share).to(dtype).clamp(low, high)


def _at_the_edge(typical: torch.Tensor, ends: tuple[float, float] | None, way: str) -> torch.Tensor:
    """A range leaves out infinity and NaN, and its nearest value stands in for any other."""
    edges = dict(_FOR_ANY_DTYPE)
    if typical.is_floating_point():
        level = 200 if ends is None else ends[0] + 0.8 * (ends[1] - ends[0])
        edges |= {way: _scaled(scale) for way, scale in _SCALES.items()}
        edges["flat"] = lambda x: level * (1 + torch.randn_like(x) / 2000)
    if ends is None:
        edges |= {way: partial(_with_one, value=float(way)) for way in NOT_FINITE}
    if way not in edges:
        return typical
    return edges[way](typical) if ends is None else edges[way](typical).clamp(*ends).to(typical.dtype)


def _zero_rows(x: torch.Tensor) -> torch.Tensor:
    """The last row of each axis but the innermost, as padding would be; of a lone row, its second half."""
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    for axis in axes[:-1]:
        x.select(axis, -1).zero_()
    if len(axes) == 1:
        x.view(-1)[x.numel() // 2 :] = 0
    return x


def _ties(x: torch.Tensor) -> torch.Tensor:
    """Three values alone. Floats are whole or half, so that roundings and thresholds are met exactly too."""
    levels = x.flatten()[torch.randint(x.numel(), (3,))]
    levels = (levels * 2).round() / 2 if x.is_floating_point() else levels
    return levels[torch.randint(3, x.shape)]


def _with_one(x: torch.Tensor, value: torch.Tensor | float) -> torch.Tensor:
    if x.numel():
        index = int(torch.randint(x.numel(), ()))
        x.view(-1)[index] = value.view(-1)[index] if isinstance(value, torch.Tensor) else value
    return x


def _scaled(scale: float) -> _Edge:
    return lambda x: (torch.randn(x.shape) * scale).to(x.dtype)


_FOR_ANY_DTYPE: dict[str, _Edge] = {
    "zeros": torch.zeros_like,
    "zero_rows": _zero_rows,
    "constant": lambda x: x.flatten()[0].expand(x.shape).contiguous(),
    "ties": _ties,
}


def _padding_mask(shape: Sequence[int], way: str) -> torch.Tensor:
    fewest, most = {"low": (1, 1), "high": (shape[-1], shape[-1])}.get(way, (1, max(shape[-1], 1)))
    kept = torch.randint(fewest, most + 1, (*shape[:-1], 1))
    if way == "empty_row":
        kept.view(-1)[-1:] = 0
    return torch.arange(shape[-1]) < kept
