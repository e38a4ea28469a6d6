"""`torch.equal`, `allclose` and `in` answer with a Python bool, which no trace can. A tensor's truth is a branch."""

from typing import Any

import torch

from exportpipe.rewrites.rewrite import rewrite


@rewrite(torch.equal, torch.Tensor.equal)
def equal(input: torch.Tensor, other: torch.Tensor) -> Any:
    return input.shape == other.shape and bool((input == other).all())


@rewrite(torch.allclose, torch.Tensor.allclose)
def allclose(*args: Any, **options: Any) -> Any:
    return bool(torch.isclose(*args, **options).all())


@rewrite(torch.Tensor.__contains__)
def contains(tensor: torch.Tensor, element: Any) -> Any:
    is_number = isinstance(element, torch.Tensor | int | float | torch.SymInt | torch.SymFloat)
    return bool((tensor == element).any()) if is_number else NotImplemented
