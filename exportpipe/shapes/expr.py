"""Expressions over named sizes, as plain data that can cross a process boundary."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

type Sizes = dict[str, int]
type Operators = Mapping[str, Callable[..., Any]]

OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_PRECEDENCE = {"or": 1, "and": 2, "not": 3, **dict.fromkeys(OPPOSITE, 4), "+": 5, "-": 5}
_PRECEDENCE |= {"*": 6, "/": 6, "//": 6, "%": 6, "neg": 7}

# Division by zero gives 0, as in numpy, so that every evaluator agrees on every point.
SCALAR: Operators = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "/": lambda a, b: a / b if b else 0.0,
    "neg": operator.neg,
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "if": lambda test, a, b: a if test else b,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": math.trunc,
    "round": round,
    "float": float,
    "sqrt": lambda a: math.sqrt(max(a, 0)),
}


@dataclass(frozen=True)
class Expr:
    """An operator and its operands. The leaves, `name` and `const`, hold their payload in `value`."""

    op: str
    args: tuple[Expr, ...] = ()
    value: Any = None

    @cached_property
    def names(self) -> frozenset[str]:
        if self.op == "name":
            return frozenset([self.value])
        return frozenset().union(*(arg.names for arg in self.args))

    @property
    def is_condition(self) -> bool:
        return self.op in OPPOSITE or self.op in ("and", "or", "not") or isinstance(self.value, bool)

    def evaluate(self, values: Mapping[str, Any], operators: Operators = SCALAR) -> Any:
        if self.op == "name":
            return values[self.value]
        if self.op == "const":
            return operators["const"](self.value) if "const" in operators else self.value
        return operators[self.op](*[arg.evaluate(values, operators) for arg in self.args])

    def substitute(self, replacements: Mapping[str, Expr]) -> Expr:
        if self.names.isdisjoint(replacements):
            return self
        if self.op == "name":
            return replacements[self.value]
        return Expr(self.op, tuple(arg.substitute(replacements) for arg in self.args))

    def negated(self) -> Expr:
        if self.op in OPPOSITE:
            return Expr(OPPOSITE[self.op], self.args)
        if self.op in ("and", "or"):
            return Expr("or" if self.op == "and" else "and", tuple(arg.negated() for arg in self.args))
        if self.op == "const":
            return const(not self.value)
        return self.args[0] if self.op == "not" else Expr("not", (self,))

    def conjuncts(self) -> Iterator[Expr]:
        if self.op == "and":
            for arg in self.args:
                yield from arg.conjuncts()
        else:
            yield self

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def __str__(self) -> str:
        if not self.args:
            return str(self.value)
        level = _PRECEDENCE.get(self.op)
        if level is None:
            return f"{self.op}({', '.join(map(str, self.args))})"
        if len(self.args) == 1:
            return ("-" if self.op == "neg" else "not ") + _operand(self.args[0], level)
        left, right = self.args
        return f"{_operand(left, level + (self.op in OPPOSITE))} {self.op} {_operand(right, level + 1)}"


def _operand(expr: Expr, level: int) -> str:
    return f"({expr})" if _PRECEDENCE.get(expr.op, 9) < level else str(expr)


def name(text: str) -> Expr:
    return Expr("name", value=text)


def const(value: float) -> Expr:
    return Expr("const", value=value)


def apply(op: str, *operands: Expr | float) -> Expr:
    """Build `op` over the operands. More than two fold from the left."""
    args = tuple(operand if isinstance(operand, Expr) else const(operand) for operand in operands)
    if len(args) > 2 and op != "if":
        return reduce(lambda left, right: Expr(op, (left, right)), args)
    return Expr(op, args)


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = list(conditions)
    return apply("and", *parts) if len(parts) > 1 else parts[0] if parts else const(True)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return all_of(condition.negated() for condition in conditions).negated()


def describe(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{dim} {size}" for dim, size in sizes.items()) or "the fixed shape"
