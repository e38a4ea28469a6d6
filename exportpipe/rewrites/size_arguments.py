"""Some arguments take plain numbers only, so passing a size there fixes it to the example's."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import always, per_axis, varies


@rewrite(F.pad)
def pad_value(input: torch.Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    if mode != "constant" or not varies(value):
        return NotImplemented
    inside = F.pad(torch.ones_like(input, dtype=torch.int32), pad) > 0
    return torch.where(inside, F.pad(input, pad), torch.scalar_tensor(value, dtype=input.dtype, device=input.device))


@rewrite(F.one_hot)
def one_hot(input: torch.Tensor, num_classes: Any = -1) -> Any:
    return (
        (input.unsqueeze(-1) == torch.arange(num_classes, device=input.device)).long()
        if varies(num_classes)
        else NotImplemented
    )


@rewrite(torch.linspace)
def linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None) -> Any:
    if not varies(start, end, steps) or not (dtype is None or dtype.is_floating_point):
        return NotImplemented
    position = torch.arange(steps, device=device).double()
    share = position / torch.scalar_tensor(steps - 1, dtype=torch.float64, device=device).clamp(min=1)
    return (share * (end - start) + start).to(dtype or torch.get_default_dtype())


@rewrite(torch.arange)
def arange(*ends: Any, **options: Any) -> Any:
    if len(ends) == 3 and any(isinstance(end, torch.SymFloat) for end in ends) and "out" not in options:
        # The length is rounded up in double precision, which a backend's own kernel may not use.
        start, end, step = ends
        position = torch.arange(math.ceil((end - start) / step), device=options.get("device")).double()
        return (position * step + start).to(options.get("dtype") or torch.get_default_dtype())
    if not any(isinstance(end, torch.Tensor) for end in ends):
        return NotImplemented
    return torch.arange(*(end.item() if isinstance(end, torch.Tensor) else end for end in ends), **options)


@rewrite(torch.Tensor.unfold)
def windows(input: torch.Tensor, dimension: int, size: Any, step: Any) -> Any:
    if not varies(size, step):
        return NotImplemented
    axis = dimension % input.ndim
    count = (input.shape[axis] - size) // step + 1
    members = torch.arange(count, device=input.device).unsqueeze(1) * step + torch.arange(size, device=input.device)
    return input.index_select(axis, members.flatten()).unflatten(axis, (count, size)).movedim(axis + 1, -1)


def _pool(function: Any, axes: int, reduce: Any) -> Rewrite:
    def pool(
        input: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *rest: Any, **options: Any
    ) -> Any:
        kernel, strides = (
            per_axis(kernel_size, axes),
            per_axis(stride or kernel_size if not varies(stride) else stride, axes),
        )
        defaults = {"dilation": 1, "count_include_pad": True}
        is_plain = not rest and all(value == defaults.get(name, 0) or value is None for name, value in options.items())
        if not varies(*kernel, *strides) or not is_plain or per_axis(padding, axes) != [0] * axes:
            return NotImplemented
        for axis, (size, step) in enumerate(zip(kernel, strides, strict=True), input.ndim - axes):
            if always(size == input.shape[axis]):
                input = reduce(input, axis, keepdim=True)
            else:
                input = reduce(
                    windows.function(input, axis, size, step) if varies(size, step) else input.unfold(axis, size, step),
                    -1,
                )
        return input

    return rewrite(function)(pool)


avg_1d, avg_2d, avg_3d = (_pool(f, n, torch.mean) for n, f in enumerate((F.avg_pool1d, F.avg_pool2d, F.avg_pool3d), 1))
max_1d, max_2d, max_3d = (_pool(f, n, torch.amax) for n, f in enumerate((F.max_pool1d, F.max_pool2d, F.max_pool3d), 1))
