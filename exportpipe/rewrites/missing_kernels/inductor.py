"""Sizes that Inductor's kernels cannot take: those that the data decides, and 0."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.names import aten, free_unbacked_symbols
from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import always, extent


def _convolution(op: Any) -> Rewrite:
    """Inductor must know a convolution's sizes. Zeros up to the bound change nothing in the part that is kept."""

    def convolve(x: torch.Tensor, *rest: Any) -> Any:
        if not free_unbacked_symbols(x.shape) or math.inf in (extent(size)[1] for size in x.shape):
            return NotImplemented
        room: list[Any] = [extent(size)[1] - size if free_unbacked_symbols(size) else 0 for size in x.shape]
        result = op(F.pad(x, [amount for spare in reversed(room) for amount in (0, spare)]), *rest)
        for axis, size in enumerate(op(x, *rest).shape):
            result = result.narrow(axis, 0, size)
        return result.clone(memory_format=torch.contiguous_format)

    return rewrite(op, backends=["aoti"])(convolve)


conv1d, conv2d, conv3d = (_convolution(aten(f"conv{axes}d")) for axes in (1, 2, 3))


@rewrite(aten("pad"), backends=["aoti"])
def pad(x: torch.Tensor, amounts: list[Any], mode: str = "constant", value: float | None = None) -> Any:
    """Inductor's kernel reads from an empty input, and crashes."""
    if mode != "constant" or extent(x.numel())[0] > 0 or not all(always(amount >= 0) for amount in amounts):
        return NotImplemented
    for axis, ends in zip(reversed(range(x.ndim)), zip(amounts[::2], amounts[1::2], strict=True), strict=False):
        before, after = (x.new_full((*x.shape[:axis], end, *x.shape[axis + 1 :]), value or 0) for end in ends)
        x = torch.cat([before, x, after], axis)
    return x
