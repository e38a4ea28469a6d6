"""A fake convolution asks which CPU kernel would run, and that depends on the sizes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def no_kernel_choice() -> Iterator[None]:
    """Without this, lowering one Conv1d guards on at most 20,480 elements, and the artifact takes no more."""
    with torch.backends.mkldnn.flags(enabled=False), torch.backends.nnpack.flags(enabled=False):
        yield
