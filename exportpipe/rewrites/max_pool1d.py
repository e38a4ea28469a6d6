"""Torch's 1-D max pooling reads the length as a plain integer, which fixes it to the example's."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import varies


def _as_2d(kernel: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False) -> Any:
    return [1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation], ceil_mode


@rewrite(aten("max_pool1d"))
def values(x: torch.Tensor, *options: Any) -> Any:
    if not varies(*x.shape):
        return NotImplemented
    return aten("max_pool2d")(x.unsqueeze(-2), *_as_2d(*options)).squeeze(-2)


@rewrite(aten("max_pool1d_with_indices"))
def values_and_indices(x: torch.Tensor, *options: Any) -> Any:
    if not varies(*x.shape):
        return NotImplemented
    return tuple(part.squeeze(-2) for part in aten("max_pool2d_with_indices")(x.unsqueeze(-2), *_as_2d(*options)))
