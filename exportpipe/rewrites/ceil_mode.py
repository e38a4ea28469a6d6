"""With `ceil_mode`, torch picks one of two size formulas from the example. Fixed padding makes floor mode agree."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import per_axis, varies


def _overhang(
    kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    """How far a last, partial window may reach past the padding. It must still start inside the input."""
    return [min(s - 1, d * (k - 1) - p) for k, s, p, d in zip(kernel, stride, padding, dilation, strict=True)]


def _padded(x: torch.Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> torch.Tensor:
    return F.pad(x, [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair], value=value)


def _max_pool(
    op: str,
    axes: int,
    x: torch.Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> Any:
    if not ceil or not varies(*x.shape[-axes:]):
        return NotImplemented
    options = [per_axis(option, axes) for option in (kernel, stride or kernel, padding, dilation)]
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    padded = _padded(x, [0] * axes, _overhang(*options), lowest)
    result = aten(op)(padded, *options)
    if not op.endswith("indices"):
        return result
    pooled, rest = result
    indices, step = torch.zeros_like(rest), 1
    for axis in range(-1, -axes - 1, -1):
        indices, rest = indices + rest % padded.shape[axis] * step, rest // padded.shape[axis]
        step *= x.shape[axis]
    return pooled, indices


def _avg_pool(
    axes: int,
    x: torch.Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    if not ceil or not varies(*x.shape[-axes:]) or not x.is_floating_point():
        return NotImplemented
    kernel, stride, padding = (per_axis(option, axes) for option in (kernel, stride or kernel, padding))
    none, overhang = [0] * axes, _overhang(kernel, stride, padding, [1] * axes)

    def pool(tensor: torch.Tensor, padding_value: float) -> Any:
        padded = _padded(_padded(tensor, padding, padding, padding_value), none, overhang)
        return aten(f"avg_pool{axes}d")(padded, kernel, stride)

    if divisor is not None:
        return pool(x, 0) * (math.prod(kernel) / divisor)
    return pool(x, 0) / pool(x.new_ones([1] * (x.ndim - axes) + [*x.shape[-axes:]]), int(count_padding))


def _rule(op: str, function: Any) -> Rewrite:
    return rewrite(aten(op))(lambda *args: function(*args))


max_2d = _rule("max_pool2d", partial(_max_pool, "max_pool2d", 2))
max_3d = _rule("max_pool3d", partial(_max_pool, "max_pool3d", 3))
max_2d_indices = _rule("max_pool2d_with_indices", partial(_max_pool, "max_pool2d_with_indices", 2))
max_3d_indices = _rule("max_pool3d_with_indices", partial(_max_pool, "max_pool3d_with_indices", 3))
avg_1d = _rule("avg_pool1d", partial(_avg_pool, 1))
avg_2d = _rule("avg_pool2d", partial(_avg_pool, 2))
avg_3d = _rule("avg_pool3d", partial(_avg_pool, 3))
