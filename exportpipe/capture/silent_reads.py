"""Text and hashes of sizes. Torch gives the symbol's name, or a TypeError, and no guard tells that the model looked."""

import ast
import os
import sys
import tokenize
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch

from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe._upstream.symbolic_methods import method_wrapped
from exportpipe.locations import is_user_file

_MESSAGES = {"print", "warn", "debug", "info", "warning", "warning_once", "error", "log", "write", "_assert", "_check"}


@contextmanager
def silent_reads_guarded(env: AuditedShapeEnv) -> Iterator[None]:
    """The user's code gets what eager would, under a guard on the size. Text that is only a message costs none."""

    def guarded(plain: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def method(size: Any, *args: Any) -> Any:
            caller = sys._getframe(1)  # noqa: SLF001
            file = caller.f_code.co_filename
            if not is_user_file(file) or not os.path.isfile(file) or not env.is_declared(size.node.expr):
                return original(size, *args)
            return original(size, *args) if caller.f_lineno in _message_lines(file) else plain(int(size), *args)

        return method

    with ExitStack() as stack:
        for name, plain in (("__repr__", repr), ("__format__", format), ("__hash__", hash)):
            stack.enter_context(method_wrapped(torch.SymInt, name, partial(guarded, plain)))
        yield


@cache
def _message_lines(file: str) -> set[int]:
    with tokenize.open(file) as source:
        messages = [message for node in ast.walk(ast.parse(source.read())) if (message := _message_in(node))]
    return {line for message in messages for line in range(message.lineno, message.end_lineno + 1)}


def _message_in(node: ast.AST) -> Any:
    if isinstance(node, ast.Call):
        return node if getattr(node.func, "attr", getattr(node.func, "id", None)) in _MESSAGES else None
    return node.msg if isinstance(node, ast.Assert) else node.exc if isinstance(node, ast.Raise) else None
