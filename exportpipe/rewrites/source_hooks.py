"""Copies of the model's code that call us where Python offers no hook. The files on disk are not touched."""

import ast
import builtins
import gc
import os
import tokenize
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from exportpipe.locations import is_user_file

_CALLEE, _CONTAINER = "_exportpipe_callee_", "_exportpipe_container_"


class HookedSource:
    """Covers the user's files from the start, and a library's file once it is added."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names
        self.functions = _functions()
        self.files = set(filter(is_user_file, {function.__code__.co_filename for function in self.functions}))

    def add(self, file: str) -> None:
        if file not in self.files:
            gc.unfreeze()
            self.functions = _functions()
            self.files.add(file)

    @contextmanager
    def running(self, callee: Callable[[Any], Any], container: Callable[[Any], Any]) -> Iterator[None]:
        """The two give a stand-in for what is called, and for what is indexed or searched.

        In a library, only callees with one of our names get one.
        """
        vars(builtins).update({_CALLEE: callee, _CONTAINER: container})
        with ExitStack() as stack:
            for function in (function for function in self.functions if function.__code__.co_filename in self.files):
                if code := _rewritten(function.__code__.co_filename, self.names).get(_identity(function.__code__)):
                    stack.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
            yield


def _functions() -> list[FunctionType]:
    """Those made since the libraries were imported and frozen, unless a library's are needed too."""
    return [value for value in gc.get_objects() if type(value) is FunctionType]


class _ThroughHook(ast.NodeTransformer):
    def __init__(self, names: frozenset[str], is_users: bool) -> None:
        self.names, self.is_users = names, is_users

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if self.is_users or getattr(node.func, "attr", getattr(node.func, "id", None)) in self.names:
            node.func = _hooked(_CALLEE, node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if self.is_users:
            node.value = _hooked(_CONTAINER, node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if self.is_users and isinstance(node.ops[-1], ast.In | ast.NotIn):
            node.comparators[-1] = _hooked(_CONTAINER, node.comparators[-1])
        return node


def _hooked(hook: str, node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.copy_location(ast.Name(hook, ast.Load()), node), [node], []), node)


def _identity(code: CodeType) -> Any:
    return code.co_qualname, code.co_firstlineno, code.co_varnames, code.co_freevars


@cache
def _rewritten(file: str, names: frozenset[str]) -> dict[Any, CodeType | None]:
    if not os.path.isfile(file) or not file.endswith(".py"):
        return {}
    with tokenize.open(file) as source, warnings.catch_warnings(action="ignore"):
        tree = _ThroughHook(names, is_user_file(file)).visit(ast.parse(source.read()))
        pending = [compile(tree, file, "exec", dont_inherit=True)]
    codes: dict[Any, CodeType | None] = {}
    while pending:
        code = pending.pop()
        # Two lambdas on one line cannot be told apart, and are both left alone.
        codes[_identity(code)] = None if _identity(code) in codes else code
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes
