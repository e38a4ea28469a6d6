"""Reads the expressions that a config may hold. Nothing here is ever executed."""

import ast
import itertools
import re
import warnings
from functools import lru_cache

from exportpipe.shapes.expr import Expr, all_of, apply, const, name

MAX_LENGTH = 1000
MAX_NODES = 200
MAX_INTEGER = 2**62

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
RESULT = re.compile(r"result(?:\[(?P<item>-?\d+)\])?(?:\.shape\[(?P<axis>-?\d+)\])?")


class ExpressionError(ValueError):
    """The text is not an expression of the kind that was asked for."""


@lru_cache(4096)
def parse_size(text: str | int) -> Expr:
    return _size(_tree(str(text)))


@lru_cache(4096)
def parse_condition(text: str) -> Expr:
    return _condition(_tree(text))


def _tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have {MAX_LENGTH} characters at most; this has {len(text)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        hint = "; to compare, write ==" if re.search(r"(?<![<>=!])=(?!=)", text) else ""
        raise ExpressionError(f"cannot read {text!r} as an expression{hint}") from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_NODES:
        raise ExpressionError(f"an expression may have {MAX_NODES} terms at most")
    return tree


def _condition(node: ast.expr) -> Expr:
    match node:
        case ast.BoolOp(op, values):
            return apply("and" if isinstance(op, ast.And) else "or", *map(_condition, values))
        case ast.UnaryOp(ast.Not(), operand):
            return _condition(operand).negated()
        case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
            pairs = itertools.pairwise(map(_size, [left, *rest]))
            return all_of(apply(_COMPARISONS[type(op)], *pair) for op, pair in zip(ops, pairs, strict=True))
    raise ExpressionError(f"`{ast.unparse(node)}` is not a comparison; write one such as `a * b <= 100`")


def _size(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(value) if type(value) is int:
            if value > MAX_INTEGER:
                raise ExpressionError("an integer may be 2**62 at most")
            return const(value)
        case ast.Name(text):
            return name(text)
        case ast.Subscript() if RESULT.fullmatch(text := ast.unparse(node)):
            return name(text)
        case ast.UnaryOp(ast.USub(), operand):
            inner = _size(operand)
            return const(-inner.value) if inner.op == "const" else apply("neg", inner)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return apply(_ARITHMETIC[type(op)], _size(left), _size(right))
        case ast.BinOp(op=ast.Div()):
            raise ExpressionError(f"`{ast.unparse(node)}` divides with /; sizes are integers, so write //")
        case ast.Call(ast.Name("min" | "max" as function), args, []) if len(args) >= 2:
            return apply(function, *map(_size, args))
    raise ExpressionError(f"`{ast.unparse(node)}` is not an integer expression; use dims, + - * // %, min and max")
