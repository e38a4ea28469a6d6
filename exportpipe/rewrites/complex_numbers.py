"""Runtimes have few kernels for complex tensors, but all can see one as pairs of real numbers."""

from typing import Any

import torch

from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite


@rewrite(aten("abs"), backends=["executorch"])
def magnitude(x: torch.Tensor) -> Any:
    return torch.view_as_real(x).square().sum(-1).sqrt() if x.is_complex() else NotImplemented


@rewrite(aten("angle"), backends=["executorch"])
def angle(x: torch.Tensor) -> Any:
    return torch.atan2(*torch.view_as_real(x).unbind(-1)[::-1]) if x.is_complex() else NotImplemented
