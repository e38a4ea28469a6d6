"""`int(n)`, `len(x)` and `math.sqrt(n)` must return plain numbers, which fixes a size to the example's.

For the length of a trace, these calls in the model's code go through `call_symbolically`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from types import BuiltinMethodType, FrameType, FunctionType
from typing import Any

import numpy
import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.findings import Repair
from exportpipe.locations import current_location, is_model_code
from exportpipe.rewrites.size_keys import keys_compared
from exportpipe.rewrites.size_steps import Curve, powers_and_bits, remember, stepped
from exportpipe.rewrites.sizes import extent
from exportpipe.rewrites.source_hooks import HookedSource

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ON_SYMBOLS: dict[Any, Callable[..., Any]] = {
    int: torch.sym_int,
    float: torch.sym_float,
    divmod: lambda a, b: (a // b, a % b),
    # A `.pt2` whose shapes depend on torch's own square root does not load.
    math.sqrt: lambda a: a**0.5,
    numpy.sqrt: lambda a: a**0.5,
    math.isqrt: lambda a: torch.sym_int(a**0.5),
    numpy.ceil: lambda a: torch.sym_float(math.ceil(a)),
    numpy.floor: lambda a: torch.sym_float(math.floor(a)),
    numpy.round: lambda a: torch.sym_float(round(a)),
    math.log2: lambda a: _logarithm(a, math.log2, 2),
    math.log10: lambda a: _logarithm(a, math.log10, 10),
    math.log: lambda a, *base: _logarithm(a, lambda number: math.log(number, *base), *base),
    numpy.log2: lambda a: _logarithm(a, numpy.log2, 2),
    numpy.log10: lambda a: _logarithm(a, numpy.log10, 10),
    numpy.log: lambda a: _logarithm(a, numpy.log),
    math.exp: lambda a: _as_tensor(a).exp(),
    math.gcd: lambda a, b: math.gcd(int(a % b), b) if isinstance(b, int) else math.gcd(a, int(b % a)),
    math.pow: lambda a, b: torch.sym_float(a**b),
    min: lambda *args: reduce(torch.sym_min, args),
    max: lambda *args: reduce(torch.sym_max, args),
}
_ROUNDINGS = (int, round, math.ceil, math.floor, numpy.ceil, numpy.floor, numpy.round)
_ON_LISTS: dict[Any, Callable[..., Any]] = {
    min: lambda sizes: reduce(torch.sym_min, sizes),
    max: lambda sizes: reduce(torch.sym_max, sizes),
    numpy.prod: math.prod,
    torch.Size.numel: math.prod,
    torch.Tensor: lambda sizes: torch.tensor(sizes, dtype=torch.get_default_dtype()),
    torch.FloatTensor: lambda sizes: torch.tensor(sizes, dtype=torch.float32),
    torch.IntTensor: lambda sizes: torch.tensor(sizes, dtype=torch.int32),
    torch.LongTensor: lambda sizes: torch.tensor(sizes, dtype=torch.int64),
}
_AM_I_TRACED = {"is_exporting", "is_compiling", "is_dynamo_compiling", "is_tracing", "is_in_onnx_export"}
_NAMES = frozenset(function.__name__ for function in (len, *_ON_SYMBOLS, *_ON_LISTS))
# A library asks these to tell a trace from eager, and is left to it.
_TYPE_QUESTIONS = (isinstance, type)
_STOOD_IN_FOR = {id(function) for function in (len, *_ON_SYMBOLS, *_ON_LISTS, *_ROUNDINGS, *_TYPE_QUESTIONS)}


def _as_tensor(value: Any) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64)


def _logarithm(value: Any, eager: Callable[[Any], float], base: Any = math.e) -> Any:
    """At a power of the base, the last bit decides what `int` makes of it, so eager's own result is put in."""
    if isinstance(base, _SYMBOLIC):
        return _as_tensor(value).log() / _as_tensor(base).log()
    result = _as_tensor(value).log() / math.log(base)
    if isinstance(value, torch.SymInt) and base >= 2 and base == int(base):
        number = torch.scalar_tensor(value, dtype=torch.int64)
        for exponent in range(1, 1 + round(math.log(min(extent(value)[1], 2**40) + 1, base))):
            exact = int(base) ** exponent
            result = torch.where(number == exact, torch.tensor(eager(exact), dtype=torch.float64), result)
    return remember(result, Curve(value, eager))


def __int__(tensor: torch.Tensor) -> Any:
    """Goes to the function modes under the name that `int(tensor)` has in eager, so that checks match both."""
    if has_torch_function_unary(tensor):
        return handle_torch_function(__int__, (tensor,), tensor)
    return tensor.long().item()


def call_symbolically(function: Any, *args: Any) -> Any:
    """The call's result, kept symbolic, or NotImplemented where the plain call will do."""
    first = args[0]
    is_rounded = len(args) == 1 and function in _ROUNDINGS and isinstance(first, torch.Tensor | torch.SymFloat)
    if is_rounded and (whole := stepped(first, function)) is not NotImplemented:
        return whole
    if isinstance(first, torch.Tensor) and len(args) == 1:
        if function is len and first.ndim and isinstance(first.shape[0], torch.SymInt):
            return first.shape[0]
        if function is int:
            return __int__(first)
        return torch.sym_float(first.item()) if function is float else NotImplemented
    if function in _TYPE_QUESTIONS:
        # As in eager, where a size is an int.
        plain = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(first))
        return NotImplemented if plain is None else function(plain, *args[1:]) or NotImplemented
    is_list = len(args) == 1 and isinstance(first, list | tuple)
    numbers, table = (first, _ON_LISTS) if is_list else (args, _ON_SYMBOLS)
    is_numeric = all(isinstance(number, (*_SYMBOLIC[:2], int, float)) for number in numbers)
    # The legacy constructors read a `torch.Size` as a shape.
    if not is_numeric or (isinstance(function, type) and isinstance(first, torch.Size)):
        return NotImplemented
    is_symbolic = any(isinstance(number, _SYMBOLIC) for number in numbers)
    return table[function](*args) if is_symbolic and function in table else NotImplemented


class PythonNumbers:
    """Covers the user's files from the start, and a library's file once it has been seen to fix a size."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.source = HookedSource(_NAMES)
        # Where the user's code asks whether it is being traced, and whether to answer as eager would.
        self.asked_if_traced: list[str | None] = []
        self.as_in_eager = False

    @contextmanager
    def symbolic(self, env: AuditedShapeEnv, served: list[Repair]) -> Iterator[None]:
        def note() -> None:
            served.append(Repair("python_numbers", current_location()))

        def call(function: Any, plain: Any, /, *args: Any, **options: Any) -> Any:
            if options or not args or (result := call_symbolically(function, *args)) is NotImplemented:
                return plain(*args, **options)
            if isinstance(result, _SYMBOLIC) and function.__name__ not in ("min", "max"):
                note()
            return result

        def am_i_traced(function: Any) -> bool:
            self.asked_if_traced.append(current_location())
            return not self.as_in_eager and function()

        def stand_in(value: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return value
            # During export, torch wraps `min` and `max`.
            function = value.keywords.get("real_callable") if type(value) is partial else value
            if id(function) in _STOOD_IN_FOR and (self.enabled or function in _TYPE_QUESTIONS):
                return partial(call, function, value)
            if type(value) is FunctionType and value.__name__ in _AM_I_TRACED:
                return partial(am_i_traced, value)
            if not self.enabled:
                return value
            if type(value) is BuiltinMethodType and type(value.__self__) is torch.Size and value.__name__ == "numel":
                return partial(call, torch.Size.numel, torch.Size.numel, value.__self__)
            return mapped if value is map else by_key(value)

        def mapped(function: Any, *items: Any, strict: bool = False) -> Any:
            return map(stand_in(function), *items, strict=strict)

        def container(value: Any) -> Any:
            return by_key(value) if self.enabled and not torch.compiler.is_dynamo_compiling() else value

        env.on_specialization = self._cover if self.enabled else None
        with (
            keys_compared(note) as by_key,
            powers_and_bits(note) if self.enabled else nullcontext(),
            self.source.running(stand_in, container),
        ):
            yield

    def _cover(self, frame: FrameType) -> None:
        file = frame.f_code.co_filename
        if not _NAMES.isdisjoint(frame.f_code.co_names) and (is_model_code(frame) or "/torch/nn/" in file):
            self.source.add(file)
