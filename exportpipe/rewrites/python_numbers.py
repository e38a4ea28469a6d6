"""`int(n)`, `len(x)` and `math.sqrt(n)` must return plain numbers, which fixes a size to the example's.

Python offers no hook for them. For the length of a trace, we run the model's functions from a copy of their
code in which these calls go through `call_symbolically`. The files on disk are not touched.
"""

import ast
import builtins
import gc
import math
import os
import tokenize
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy
import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.findings import Repair
from exportpipe.locations import current_location, is_model_code, is_user_file
from exportpipe.rewrites.sizes import extent

_HOOK = "_exportpipe_call_"
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ON_SYMBOLS: dict[Any, Callable[..., Any]] = {
    int: torch.sym_int,
    float: torch.sym_float,
    divmod: lambda a, b: (a // b, a % b),
    math.sqrt: torch.sym_sqrt,
    numpy.sqrt: torch.sym_sqrt,
    numpy.ceil: lambda a: torch.sym_float(math.ceil(a)),
    numpy.floor: lambda a: torch.sym_float(math.floor(a)),
    numpy.round: lambda a: torch.sym_float(round(a)),
    math.log2: lambda a: _logarithm(a, 2, _through_tensor(torch.log2, a)),
    math.log10: lambda a: _logarithm(a, 10, _through_tensor(torch.log10, a)),
    math.log: lambda a, base=None: _through_tensor(torch.log, a) if base is None else _logarithm(a, base),
    math.exp: lambda a: _through_tensor(torch.exp, a),
    min: lambda *args: reduce(torch.sym_min, args),
    max: lambda *args: reduce(torch.sym_max, args),
}
_AM_I_TRACED = {"is_exporting", "is_compiling", "is_dynamo_compiling", "is_tracing", "is_in_onnx_export"}
# A library asks these to tell a trace from eager, and is left to it.
_TYPE_QUESTIONS = {"isinstance", "type"}
_NAMES = {"len", *(function.__name__ for function in _ON_SYMBOLS)}


def _through_tensor(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    return function(torch.scalar_tensor(value, dtype=torch.float64))


def _logarithm(value: Any, base: Any, result: torch.Tensor | None = None) -> torch.Tensor:
    """At a power of the base, the last bit decides what `int` makes of it, so eager's own result is put in."""
    eager = (lambda a: math.log(a, base)) if result is None else {2: math.log2, 10: math.log10}[base]
    if result is None:
        result = _through_tensor(torch.log, value) / _through_tensor(torch.log, base)
    if isinstance(value, torch.SymInt) and isinstance(base, int | float) and base >= 2 and base == int(base):
        number = torch.scalar_tensor(value, dtype=torch.int64)
        for exponent in range(1, 1 + round(math.log(min(extent(value)[1], 2**40) + 1, base))):
            power = int(base) ** exponent
            result = torch.where(number == power, torch.tensor(eager(power), dtype=torch.float64), result)
    return result


def __int__(tensor: torch.Tensor) -> Any:
    """Goes to the function modes under the name that `int(tensor)` has in eager, so that checks match both."""
    if has_torch_function_unary(tensor):
        return handle_torch_function(__int__, (tensor,), tensor)
    return tensor.long().item()


def call_symbolically(function: Any, *args: Any) -> Any:
    """The call's result, kept symbolic, or NotImplemented where the plain call will do."""
    first = args[0]
    if isinstance(first, torch.Tensor) and len(args) == 1:
        if function is len and first.ndim and isinstance(first.shape[0], torch.SymInt):
            return first.shape[0]
        if function is int:
            return __int__(first)
        return torch.sym_float(first.item()) if function is float else NotImplemented
    if function is isinstance or function is type:
        # As in eager, where a size is an int.
        plain = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(first))
        return NotImplemented if plain is None else function(plain, *args[1:]) or NotImplemented
    # During export, torch wraps `min` and `max`.
    function = getattr(function, "keywords", {}).get("real_callable", function)
    numbers = first if function in (min, max) and len(args) == 1 and isinstance(first, list | tuple) else args
    is_numeric = all(isinstance(number, (*_SYMBOLIC[:2], int, float)) for number in numbers)
    if is_numeric and any(isinstance(number, _SYMBOLIC) for number in numbers) and function in _ON_SYMBOLS:
        return _ON_SYMBOLS[function](*numbers)
    return NotImplemented


class PythonNumbers:
    """Covers the user's files from the start, and a library's file once it has been seen to fix a size."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.functions = _functions()
        # Where the user's code asks whether it is being traced, and whether to answer as eager would.
        self.asked_if_traced: list[str | None] = []
        self.as_in_eager = False
        self.files = set(filter(is_user_file, {function.__code__.co_filename for function in self.functions}))

    @contextmanager
    def symbolic(self, env: AuditedShapeEnv, served: list[Repair]) -> Iterator[None]:
        def hook(function: Any, *args: Any) -> Any:
            if getattr(function, "__name__", None) in _AM_I_TRACED:
                self.asked_if_traced.append(current_location())
                return not self.as_in_eager and function()
            if not args or not (self.enabled or function in (isinstance, type)):
                return function(*args)
            if (result := call_symbolically(function, *args)) is NotImplemented:
                return function(*args)
            if isinstance(result, _SYMBOLIC) and function is not builtins.min and function is not builtins.max:
                served.append(Repair("python_numbers", current_location()))
            return result

        env.on_specialization = self._note if self.enabled else None
        with ExitStack() as stack:
            vars(builtins)[_HOOK] = hook
            for function in (function for function in self.functions if function.__code__.co_filename in self.files):
                if code := _rewritten(function.__code__.co_filename).get(_identity(function.__code__)):
                    stack.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
            yield

    def _note(self, frame: FrameType) -> None:
        if not _NAMES.isdisjoint(frame.f_code.co_names) and (
            is_model_code(frame) or "/torch/nn/" in frame.f_code.co_filename
        ):
            if frame.f_code.co_filename not in self.files:
                gc.unfreeze()
                self.functions = _functions()
            self.files.add(frame.f_code.co_filename)


def _functions() -> list[FunctionType]:
    """Those made since the libraries were imported and frozen, unless a library's are needed too."""
    return [value for value in gc.get_objects() if type(value) is FunctionType]


class _ThroughHook(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        called = node.func
        name = called.id if isinstance(called, ast.Name) else None
        if isinstance(called, ast.Attribute) and getattr(called.value, "id", None) in ("math", "np", "numpy"):
            name = called.attr
        name = called.attr if isinstance(called, ast.Attribute) and called.attr in _AM_I_TRACED else name
        if name in self.names and not node.keywords:
            node.func, node.args = ast.copy_location(ast.Name(_HOOK, ast.Load()), called), [called, *node.args]
        return node


def _identity(code: CodeType) -> Any:
    return code.co_qualname, code.co_firstlineno, code.co_varnames, code.co_freevars


@cache
def _rewritten(file: str) -> dict[Any, CodeType | None]:
    if not os.path.isfile(file) or not file.endswith(".py"):
        return {}
    names = _NAMES | _AM_I_TRACED | _TYPE_QUESTIONS if is_user_file(file) else _NAMES
    with tokenize.open(file) as source, warnings.catch_warnings(action="ignore"):
        pending = [compile(_ThroughHook(names).visit(ast.parse(source.read())), file, "exec", dont_inherit=True)]
    codes: dict[Any, CodeType | None] = {}
    while pending:
        code = pending.pop()
        # Two lambdas on one line cannot be told apart, and are both left alone.
        codes[_identity(code)] = None if _identity(code) in codes else code
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes
