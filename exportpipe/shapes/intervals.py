"""Interval arithmetic: bounds that an expression cannot leave. A condition's bounds are 0 and 1."""

import math
from collections.abc import Callable, Mapping

from exportpipe.shapes.expr import SCALAR, Expr, Operators

type Interval = tuple[float, float]
_ANYTHING = (-math.inf, math.inf)


def bounds(expr: Expr, box: Mapping[str, Interval]) -> Interval:
    low, high = expr.evaluate(box, _OPERATORS)
    return low, high


def _at_corners(op: str) -> Callable[[Interval, Interval], Interval]:
    def evaluate(a: Interval, b: Interval) -> Interval:
        if any(abs(end) == math.inf for end in (*a, *b)):
            return _ANYTHING
        if op != "*" and b[0] <= 0 <= b[1]:
            reach = max(abs(a[0]), abs(a[1]))
            return (-reach, reach) if op == "//" else _ANYTHING
        values = [SCALAR[op](x, y) for x in a for y in b]
        return min(values), max(values)

    return evaluate


def _rising(op: str) -> Callable[[Interval], Interval]:
    return lambda a: _ANYTHING if math.inf in map(abs, a) else (SCALAR[op](a[0]), SCALAR[op](a[1]))


def _modulo(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] > 0 and math.inf not in map(abs, a) and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    high = max(b[1] - 1, 0)
    return min(b[0] + 1, 0), min(high, a[1]) if a[0] >= 0 else high


def _equal(a: Interval, b: Interval) -> Interval:
    return a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]


def _not(a: Interval) -> Interval:
    return not a[1], not a[0]


def _choice(test: Interval, a: Interval, b: Interval) -> Interval:
    return a if test[0] else b if not test[1] else (min(a[0], b[0]), max(a[1], b[1]))


def _lesser(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


def _greater(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


_OPERATORS: Operators = {
    "const": lambda value: (value, value),
    "+": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "%": _modulo,
    "min": _lesser,
    "max": _greater,
    "==": _equal,
    "!=": lambda a, b: _not(_equal(a, b)),
    "<": lambda a, b: (a[1] < b[0], a[0] < b[1]),
    "<=": lambda a, b: (a[1] <= b[0], a[0] <= b[1]),
    ">": lambda a, b: (a[0] > b[1], a[1] > b[0]),
    ">=": lambda a, b: (a[0] >= b[1], a[1] >= b[0]),
    "and": _lesser,
    "or": _greater,
    "not": _not,
    "if": _choice,
    **{op: _at_corners(op) for op in ("*", "//", "/")},
    **{op: _rising(op) for op in ("floor", "ceil", "int", "round", "float", "sqrt")},
}
