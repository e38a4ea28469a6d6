"""Asks z3 about a box that is too large to enumerate."""

from collections.abc import Mapping, Sequence
from typing import Any

import z3

from exportpipe.shapes.expr import SCALAR, Expr, Operators, Sizes

# A count of steps, not seconds, so that every machine reaches the same verdict.
_STEP_LIMIT = 3_000_000
_TIMEOUT_MS = 20_000


def solve(conditions: Sequence[Expr], box: Mapping[str, range]) -> tuple[bool, Sizes | None]:
    """Whether z3 reached a verdict, and a point that satisfies the conditions if there is one."""
    context = z3.Context()
    operators = _operators(context)
    terms = [term for condition in conditions for term in condition.walk()]
    if any(isinstance(term.value, float) or (term.args and term.op not in operators) for term in terms):
        return False, None
    solver = z3.Solver(ctx=context)
    solver.set(rlimit=_STEP_LIMIT, timeout=_TIMEOUT_MS)
    values = {}
    for dim, sizes in box.items():
        index = z3.Int(dim, context)
        solver.add(index >= 0, index < len(sizes))
        values[dim] = sizes.start + sizes.step * index
    solver.add(*(condition.evaluate(values, operators) for condition in conditions))
    verdict = solver.check()
    if verdict != z3.sat:
        return bool(verdict == z3.unsat), None
    return True, {dim: solver.model().eval(value, model_completion=True).as_long() for dim, value in values.items()}


def _floor_divide(a: Any, b: Any) -> Any:
    # z3's division keeps the remainder positive; Python's rounds down.
    return z3.simplify(z3.If(b > 0, a / b, z3.If(b < 0, (-a) / (-b), 0)))


def _operators(context: Any) -> Operators:
    return {
        **{op: SCALAR[op] for op in ("+", "-", "*", "neg", "==", "!=", "<", "<=", ">", ">=")},
        "const": lambda value: (z3.BoolVal if isinstance(value, bool) else z3.IntVal)(value, context),
        "//": _floor_divide,
        "%": lambda a, b: z3.simplify(z3.If(b > 0, a % b, z3.If(b < 0, -((-a) % (-b)), 0))),
        "min": lambda a, b: z3.If(a < b, a, b),
        "max": lambda a, b: z3.If(a > b, a, b),
        "and": z3.And,
        "or": z3.Or,
        "not": z3.Not,
        "if": z3.If,
    }
