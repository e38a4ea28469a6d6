"""Torch's Transformer compares its mask with a causal one, a branch on values whose sides compute the same."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.modules import transformer

from exportpipe._upstream.patching import expect, replaced

expect(transformer, _detect_is_causal_mask="mask, is_causal, size")


@contextmanager
def masks_are_used_as_given(on_use: Callable[[], None]) -> Iterator[None]:
    def detect(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        if mask is not None and is_causal is None:
            on_use()
        return is_causal is True

    with replaced(transformer, "_detect_is_causal_mask", detect):
        yield
