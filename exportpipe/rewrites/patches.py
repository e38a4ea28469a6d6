"""`unfold` and `fold` decompose into an index per element. Patches that do not overlap are only a reshape."""

import math
from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always, per_axis


def _tiles(kernel: Any, dilation: Any, padding: Any, stride: Any) -> list[int] | None:
    kernel, dilation, padding, stride = (per_axis(option, 2) for option in (kernel, dilation, padding, stride))
    return kernel if (stride, dilation, padding) == (kernel, [1, 1], [0, 0]) else None


@rewrite(aten("im2col"), backends=["executorch", "onnx"], optimization=True)
def unfold(x: torch.Tensor, *options: Any) -> Any:
    if (tile := _tiles(*options)) is None:
        return NotImplemented
    rows, columns = x.shape[-2] // tile[0], x.shape[-1] // tile[1]
    planes = math.prod(x.shape[:-2])
    grid = x[..., : rows * tile[0], : columns * tile[1]].reshape(planes, rows, tile[0], columns, tile[1])
    return grid.permute(0, 2, 4, 1, 3).reshape(*x.shape[:-3], x.shape[-3] * tile[0] * tile[1], rows * columns)


@rewrite(aten("col2im"), backends=["executorch", "onnx"], optimization=True)
def fold(x: torch.Tensor, size: Any, *options: Any) -> Any:
    if (tile := _tiles(*options)) is None or not all(always(n % k == 0) for n, k in zip(size, tile, strict=True)):
        return NotImplemented
    grid = x.reshape(math.prod(x.shape[:-1]) // math.prod(tile), *tile, size[0] // tile[0], size[1] // tile[1])
    return grid.permute(0, 3, 1, 4, 2).reshape(*x.shape[:-2], x.shape[-2] // (tile[0] * tile[1]), *size)
