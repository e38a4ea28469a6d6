"""`buffer.data += 1` goes around the tracer, which then fails on a tensor that it never saw made."""

from typing import Any

import torch

from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import always

_DATA: Any = torch.Tensor.data


@rewrite(_DATA.__get__)
def read(tensor: torch.Tensor) -> Any:
    return tensor.detach()


@rewrite(_DATA.__set__)
def write(tensor: torch.Tensor, new: torch.Tensor) -> Any:
    is_alike = tensor.dtype is new.dtype and tensor.ndim == new.ndim
    if not is_alike or not all(always(a == b) for a, b in zip(tensor.shape, new.shape, strict=True)):
        return NotImplemented
    tensor.copy_(new)
    return None
