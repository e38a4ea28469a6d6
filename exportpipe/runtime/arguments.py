"""Turns what a caller passes into the flat tensors that an artifact takes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch

from exportpipe.runtime.contract import ContractError, InputContract


def given_for(inputs: Mapping[str, Any], declared: InputContract) -> Any:
    """The caller's own object, found under the input's flat name or by its path."""
    value: Any = inputs
    try:
        for part in [declared.name] if declared.name in inputs else declared.path:
            value = value[part] if isinstance(part, int) or isinstance(value, Mapping) else getattr(value, part)
    except LookupError, AttributeError, TypeError:
        raise ContractError(f"the input `{declared.name}` is missing") from None
    return value


def as_flat_tensor(inputs: Mapping[str, Any], declared: InputContract, dtype: torch.dtype) -> torch.Tensor:
    """The declared input, with the layout that runtimes expect."""
    value = given_for(inputs, declared)
    if not isinstance(value, torch.Tensor):
        try:
            value = torch.as_tensor(value)
        except TypeError, ValueError, RuntimeError:
            raise ContractError(f"{declared.name} is a {type(value).__name__}, not a tensor") from None
    if value.dtype is not dtype:
        raise ContractError(
            f"{declared.name} has dtype {str(value.dtype).removeprefix('torch.')}, not {declared.dtype}"
        )
    if declared.int and value.ndim:
        raise ContractError(f"{declared.name} has shape {list(value.shape)}, but is an int")
    # With an axis of size 1, `is_contiguous` accepts strides that ExecuTorch reads as channels-last.
    if value.stride() != _dense_strides(value.shape):
        value = value.clone(memory_format=torch.contiguous_format)
    return value.detach() if value.requires_grad else value


@lru_cache(4096)
def _dense_strides(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()
