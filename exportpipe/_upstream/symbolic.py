"""Translates torch's sympy expressions into our own."""

from collections.abc import Callable
from typing import Any

import sympy

from exportpipe.shapes.expr import Expr, apply, const

_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Max": "max",
    "Min": "min",
    "IntTrueDiv": "/",
    "FloatTrueDiv": "/",
    "Where": "if",
    "Equality": "==",
    "Unequality": "!=",
    "StrictLessThan": "<",
    "LessThan": "<=",
    "StrictGreaterThan": ">",
    "GreaterThan": ">=",
    "And": "and",
    "Or": "or",
    "Not": "not",
    "FloorToInt": "floor",
    "floor": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "TruncToInt": "int",
    "RoundToInt": "round",
    "ToFloat": "float",
    "OpaqueUnaryFn_sqrt": "sqrt",
}


class UntranslatableError(Exception):
    """The expression uses a function that our proofs do not know."""


def translate(term: Any, meaning: Callable[[Any], Expr]) -> Expr:
    if isinstance(term, bool | sympy.logic.boolalg.BooleanAtom):
        return const(bool(term))
    if isinstance(term, int | sympy.Integer):
        return const(int(term))
    if isinstance(term, float | sympy.Float | sympy.Rational):
        return const(float(term))
    if isinstance(term, sympy.Symbol):
        return meaning(term)
    kind = type(term).__name__
    if kind == "Piecewise":
        *cases, (last, _) = term.args
        result = translate(last, meaning)
        for value, test in reversed(cases):
            result = apply("if", translate(test, meaning), translate(value, meaning), result)
        return result
    args = [translate(arg, meaning) for arg in term.args]
    if kind == "Add":
        return _sum(args)
    if kind in _OPERATORS:
        return apply(_OPERATORS[kind], *args)
    if kind == "Abs":
        return apply("max", args[0], apply("neg", args[0]))
    if kind in ("Pow", "PowByNatural", "FloatPow") and args[1].value in range(2, 9):
        return apply("*", *[args[0]] * int(args[1].value))
    if kind == "FloatPow" and args[1].value == 0.5:
        return apply("sqrt", args[0])
    raise UntranslatableError(str(term))


def _sum(terms: list[Expr]) -> Expr:
    """As a person would write it: constants last, and `a - b` for `a + -1 * b`."""

    def subtracted(term: Expr) -> Expr | None:
        if term.op == "const" and term.value < 0:
            return const(-term.value)
        return term.args[1] if term.op == "*" and term.args[0] == const(-1) else None

    total, *rest = sorted(terms, key=lambda term: (subtracted(term) is not None, term.op == "const"))
    for term in rest:
        total = apply("+", total, term) if (opposite := subtracted(term)) is None else apply("-", total, opposite)
    return total
