"""Python's own operations on torch's symbolic numbers, which offer no hook."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from exportpipe._upstream.patching import expect, replaced

type Method = Callable[..., Any]

expect(torch.SymInt, __repr__="...", __format__="...", __hash__="...", bit_length="...")
expect(torch.SymInt, __rlshift__="...", __rpow__="...", __sym_max__="...", __sym_min__="...")
expect(torch.SymFloat, __rpow__="...")


def method_wrapped(kind: type, name: str, wrap: Callable[[Method], Method]) -> AbstractContextManager[None]:
    """`wrap` is given the present method, and returns the one to use."""
    return replaced(kind, name, wrap(getattr(kind, name)))
