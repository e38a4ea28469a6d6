"""Torch keeps `max(size, 0)` whole, even where one side always wins.

Each layer of "same" padding then triples the size formula of the next, and a deep model's `.pt2` takes minutes to load.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe._upstream.symbolic_methods import method_wrapped


@contextmanager
def extremes_decided(env: AuditedShapeEnv) -> Iterator[None]:
    def deciding(wins: Callable[[Any, Any], Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def extreme(size: torch.SymInt, other: Any) -> Any:
            is_ours = type(other) is int and env.is_declared(term := size.node.expr) and term.is_Add
            return size if is_ours and env.static_verdict(wins(term, other)) else original(size, other)

        return extreme

    with (
        method_wrapped(torch.SymInt, "__sym_max__", partial(deciding, operator.ge)),
        method_wrapped(torch.SymInt, "__sym_min__", partial(deciding, operator.le)),
    ):
        yield
