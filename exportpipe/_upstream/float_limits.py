"""A model that takes its epsilon from `torch.finfo` must find the same one when it is run in float64."""

from contextlib import AbstractContextManager

import torch

from exportpipe._upstream.patching import expect, replaced

expect(torch, finfo="...")


def limits_as_of(narrow: torch.dtype) -> AbstractContextManager[None]:
    original = torch.finfo
    return replaced(torch, "finfo", lambda dtype=torch.float64: original(narrow if dtype is torch.float64 else dtype))
