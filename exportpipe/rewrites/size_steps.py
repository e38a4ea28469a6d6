"""Whole numbers that climb with a size in a few steps, such as `2 ** ceil(log2(n))`, as plain integer arithmetic.

The steps are found by calling Python's own function, so they lie exactly where eager has them.
"""

import bisect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from exportpipe._upstream.exporting import node_of
from exportpipe._upstream.names import aten
from exportpipe._upstream.symbolic_methods import method_wrapped
from exportpipe.rewrites.sizes import extent

_MOST_STEPS = 64
_BY_A_NUMBER = {aten(f"{name}.Tensor"): getattr(operator, name) for name in ("add", "sub", "mul")}
_BY_A_NUMBER[aten("div.Tensor")] = operator.truediv


class Curve(NamedTuple):
    """`function` is monotonic."""

    size: Any
    function: Callable[[Any], Any]

    def then(self, outer: Callable[[Any], Any]) -> Curve:
        return Curve(self.size, lambda size: outer(self.function(size)))


# By the node of a symbolic number, or of a traced tensor.
_curves = WeakKeyDictionary[Any, Curve]()


def remember(value: Any, curve: Curve) -> Any:
    node = node_of(value) if isinstance(value, torch.Tensor) else getattr(value, "node", None)
    if node is not None and isinstance(curve.size, torch.SymInt):
        _curves[node] = curve
    return value


def curve_of(value: Any) -> Curve | None:
    if isinstance(value, torch.Tensor):
        return _tensor_curve(node_of(value))
    if isinstance(value, torch.SymInt | torch.SymFloat) and value.node in _curves:
        return _curves[value.node]
    return Curve(value, lambda size: size) if isinstance(value, torch.SymInt) else None


def _tensor_curve(node: Any) -> Curve | None:
    if node is None or node in _curves:
        return node and _curves[node]
    is_by_a_number = node.target in _BY_A_NUMBER and isinstance(node.args[1], int | float) and not node.kwargs
    inner = _tensor_curve(node.args[0]) if is_by_a_number else None
    return inner and inner.then(lambda number: _BY_A_NUMBER[node.target](number, node.args[1]))


def stepped(value: Any, function: Callable[[Any], Any]) -> Any:
    """`function` of the value, or NotImplemented unless that is a whole number which takes few values."""
    if (inner := curve_of(value)) is None:
        return NotImplemented
    curve, (low, high) = inner.then(function), extent(inner.size)
    if low < 0 or high == math.inf:
        return NotImplemented
    try:
        first, last = curve.function(low), curve.function(high)
    except ArithmeticError, ValueError:
        return NotImplemented
    if not all(abs(end) < 2**53 and end == int(end) for end in (first, last)):
        return NotImplemented
    sizes, total, here = range(int(high) + 1), int(first), int(low)
    for _ in range(_MOST_STEPS):
        if (before := curve.function(here)) == last:
            is_float = isinstance(first, float)
            return remember(torch.sym_float(total) if is_float else total, curve)
        here = bisect.bisect(sizes, False, here, key=lambda size: curve.function(size) != before)
        # The quotient is 1 from this size on, and 0 below it.
        total += int(curve.function(here) - before) * ((curve.size + (sizes[-1] - here)) // sizes[-1])
    return NotImplemented


def power(base: Any, exponent: Any, function: Callable[[Any, Any], Any] = operator.pow) -> Any:
    is_rising = isinstance(base, int | float) and base >= 1 and base == math.floor(base)
    return stepped(exponent, partial(function, base)) if is_rising and extent(exponent)[1] < 64 else NotImplemented


@contextmanager
def powers_and_bits(note: Callable[[], None]) -> Iterator[None]:
    """Covers `2 ** n`, `1 << n` and `n.bit_length()`. `note` is called where it served."""

    def method(ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if (result := ours(*args)) is NotImplemented:
                return original(*args)
            note()
            return result

        return call

    methods: list[tuple[type, str, Callable[..., Any]]] = [
        (torch.SymInt, "bit_length", lambda size: stepped(size, lambda number: number.bit_length())),
        (torch.SymInt, "__rlshift__", lambda count, base: power(base, count, operator.lshift)),
        *((kind, "__rpow__", lambda exponent, base: power(base, exponent)) for kind in (torch.SymInt, torch.SymFloat)),
    ]
    with ExitStack() as stack:
        for kind, name, ours in methods:
            stack.enter_context(method_wrapped(kind, name, partial(method, ours)))
        yield
