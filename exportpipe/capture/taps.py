"""Exposes each submodule's output as an output of the method, to find the first one that goes wrong."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from exportpipe._upstream.names import pytree
from exportpipe.locations import current_location

_MOST_TAPS = 400


@contextmanager
def tapped(model: torch.nn.Module) -> Iterator[dict[str, torch.Tensor]]:
    """Fills in as modules return, so children come before their parents. Keys are `module|location|call`."""
    taps: dict[str, torch.Tensor] = {}

    def record(name: str, module: torch.nn.Module, args: Any, output: Any) -> None:
        tensor = next((leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, torch.Tensor)), None)
        if tensor is not None and len(taps) < _MOST_TAPS:
            taps[f"{name}|{current_location() or ''}|{len(taps)}"] = tensor.clone()

    with ExitStack() as stack:
        for name, module in list(model.named_modules())[1:]:
            stack.enter_context(module.register_forward_hook(partial(record, name)))
        yield taps
