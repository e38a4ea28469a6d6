"""Ops that gather or scatter by an index."""

from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream import previous_pair
from exportpipe._upstream.names import assume, aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always, per_axis, varies


@rewrite(aten("bincount"), backends=["executorch"])
def bincount(x: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> Any:
    if always(x.numel() == 0):
        return NotImplemented
    if weights is not None and weights.dtype is not torch.float32:
        weights = weights.double()
    count: Any = torch.cat([x.long() + 1, x.new_full((1,), minlength, dtype=torch.int64)]).max().item()
    assume(count >= 0)
    weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return weights.new_zeros(count).scatter_add(0, x.long(), weights)


@rewrite(aten("masked_select"), backends=["onnx"])
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten().index_select(0, mask.flatten().nonzero()[:, 0])


@rewrite(aten("scatter_reduce.two"), backends=["executorch"])
def scatter_reduce(
    x: torch.Tensor, dim: int, index: torch.Tensor, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if x.ndim != index.ndim or x.ndim == 0 or reduce == "prod":
        return NotImplemented
    if not x.is_floating_point() and reduce not in ("sum", "mean"):
        return NotImplemented
    src = src[tuple(slice(size) for size in index.shape)]
    hits = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(src))
    if reduce in ("sum", "mean"):
        total = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, src)
        count, rounding = (hits + int(include_self)).clamp(min=1), None if x.is_floating_point() else "floor"
        reduced = total if reduce == "sum" else total.div(count, rounding_mode=rounding)
    else:
        # Every source against every slot of the axis.
        sign, dim = 1 if reduce == "amax" else -1, dim % x.ndim
        spare = [0 if axis == dim else x.shape[axis] - index.shape[axis] for axis in reversed(range(x.ndim))]
        if not all(always(amount == 0) for amount in spare):
            index, src = (F.pad(part, [n for amount in spare for n in (0, amount)], value=-1) for part in (index, src))
        slots = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - dim))
        best = torch.where(index.unsqueeze(dim) == slots, sign * src.unsqueeze(dim), -torch.inf).amax(dim + 1)
        reduced = sign * (torch.maximum(best, sign * x) if include_self else best)
    return torch.where(hits > 0, reduced, x)


@rewrite(aten("scatter_reduce.two"), backends=["onnx"])
def scatter_reduce_on_onnx(
    x: torch.Tensor, dim: int, index: torch.Tensor, src: Any, reduce: str, **options: Any
) -> Any:
    """The exporter has no mean, and says nothing of that. The runtime's extremes pass over NaN."""
    if reduce == "mean":
        return scatter_reduce.function(x, dim, index, src, reduce, **options)
    if reduce not in ("amax", "amin") or not x.is_floating_point():
        return NotImplemented
    gaps = x.isnan().float().scatter_reduce(dim, index, src.isnan().float(), "sum", **options)
    return torch.where(gaps > 0, torch.nan, x.scatter_reduce(dim, index, src, reduce, **options))


@rewrite(aten("roll"), backends=["executorch", "onnx"])
def roll(x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    if not dims or not varies(*shifts):
        return NotImplemented
    for shift, dim in zip(per_axis(shifts, len(dims)), dims, strict=True):
        x = x.index_select(dim, (torch.arange(x.shape[dim], device=x.device) - shift) % x.shape[dim])
    return x


@rewrite(aten("repeat_interleave.self_int"), backends=["onnx"])
def repeat_interleave(x: torch.Tensor, count: Any, dim: int | None = None, **_: Any) -> Any:
    if not varies(count):
        return NotImplemented
    x, axis = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    return x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], count, *x.shape[axis + 1 :]).flatten(axis, axis + 1)


@rewrite(*previous_pair.lacks_kernel(aten("embedding_bag.padding_idx")), backends=["executorch"])
def embedding_bag(
    table: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scaled: bool,
    mode: int,
    sparse: bool,
    weights: torch.Tensor | None,
    has_end: bool,
    padding: int | None,
) -> Any:
    """Modes 0 and 1 are the sum and the mean. The three results after the first only serve training."""
    if mode == 2:
        return NotImplemented
    bag = (torch.arange(indices.shape[0], device=table.device).unsqueeze(1) >= offsets).long().sum(1) - 1
    kept = (indices != (-1 if padding is None else padding)).to(table.dtype)
    rows = F.embedding(indices, table) * (kept if weights is None else kept * weights).unsqueeze(1)
    totals = table.new_zeros(offsets.shape[0], table.shape[1]).index_add(0, bag, rows)
    if mode == 1:
        totals = totals / kept.new_zeros(offsets.shape[0]).index_add(0, bag, kept).clamp(min=1).unsqueeze(1)
    return totals[: offsets.shape[0] - has_end].clone(), *(offsets.new_zeros(0) for _ in range(3))
