"""Sums and means on ONNX Runtime."""

from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.exporting import node_of
from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always


@rewrite(aten("mean"), aten("mean.dim"), backends=["onnx"])
def mean_of_nothing(x: torch.Tensor, dims: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Eager gives NaN, and ONNX Runtime 0."""
    dims = list(dims or range(x.ndim))
    if dtype or not x.ndim or all(always(x.shape[axis] > 0) for axis in dims):
        return NotImplemented
    total = x.sum(dims, keepdim)
    for axis in dims:
        total = total / torch.scalar_tensor(x.shape[axis], dtype=x.dtype, device=x.device)
    return total


@rewrite(aten("sum"), aten("sum.dim_IntList"), backends=["onnx"])
def exact_sum(x: torch.Tensor, dims: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """Its sums of int64 go through float64, and its running sums do not."""
    if x.dtype is not torch.int64 or dtype not in (None, torch.int64) or not x.ndim or _is_a_mask(x):
        return NotImplemented
    for axis in sorted((axis % x.ndim for axis in dims or range(x.ndim)), reverse=True):
        x = F.pad(x.movedim(axis, -1), (1, 0)).cumsum(-1).select(-1, -1)
        x = x.unsqueeze(axis) if keepdim else x
    return x.clone(memory_format=torch.contiguous_format)


def _is_a_mask(x: torch.Tensor) -> bool:
    sources = node.all_input_nodes if (node := node_of(x)) else []
    return bool(sources) and all(getattr(source.meta.get("val"), "dtype", None) is torch.bool for source in sources)
