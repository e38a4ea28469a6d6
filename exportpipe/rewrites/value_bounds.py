"""Bounds a traced tensor's values, from the declared ranges of the inputs that it was computed from."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from exportpipe._upstream.names import OpOverload, pytree, schema_of
from exportpipe.rewrites.sizes import extent
from exportpipe.shapes.expr import apply, name
from exportpipe.shapes.intervals import Interval, bounds

_ANYTHING = (-math.inf, math.inf)
_SAME_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "narrow", "index", "index_select"),
    *("permute", "transpose", "t", "expand", "repeat", "clone", "contiguous", "detach", "alias", "unbind", "split"),
    *("gather", "masked_select", "flip", "roll", "amax", "amin", "chunk", "scalar_tensor"),
}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%", "div": "/"}
_ARITHMETIC |= {"maximum": "max", "minimum": "min", "clamp_min": "max", "clamp_max": "min"}
_ARITHMETIC |= {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
_FILLS = {"ones": 1, "new_ones": 1, "ones_like": 1, "zeros": 0, "new_zeros": 0, "zeros_like": 0}


class ValueBounds:
    def __init__(self, inputs: Mapping[Node, Interval]) -> None:
        self.known = dict(inputs)

    def of(self, value: Any, depth: int = 0) -> Interval:
        if not isinstance(value, Node):
            return (value, value) if isinstance(value, int | float) else _ANYTHING
        if depth > 50 or is_written_to(value):
            return _ANYTHING
        if value not in self.known:
            self.known[value] = self._derive(value, depth + 1)
        return self.known[value]

    def _derive(self, node: Node, depth: int) -> Interval:
        result = node.meta.get("val")
        if isinstance(result, torch.SymInt | torch.SymFloat):
            return extent(result)
        low, high = self._by_op(node, result, depth) if node.op == "call_function" and node.args else _ANYTHING
        if getattr(result, "dtype", None) is torch.bool:
            return (low, high) if 0 <= low <= high <= 1 else (0, 1)
        return low, high

    def _by_op(self, node: Node, result: Any, depth: int) -> Interval:
        op = getattr(node.target, "__name__", "").partition(".")[0]
        first, *rest = node.args
        if op in ("stack", "cat"):
            lows, highs = zip(*(self.of(part, depth) for part in pytree.tree_leaves(first)), strict=True)
            return min(lows), max(highs)
        low, high = self.of(first, depth)
        source = first.meta.get("val") if isinstance(first, Node) else None
        if op in _SAME_VALUES or op == "getitem" or (op in ("max", "min") and not rest):
            return low, high
        if op in ("to", "_to_copy", "round", "floor", "ceil") and math.isfinite(high - low):
            return _ANYTHING if _wraps(result) else (math.floor(low), math.ceil(high))
        if op in _ARITHMETIC and len(rest) == 1 and not node.kwargs and not _wraps(result):
            operands = {"a": (low, high), "b": self.of(rest[0], depth)}
            return bounds(apply(_ARITHMETIC[op], name("a"), name("b")), operands)
        if op == "__and__" and result.dtype is torch.bool:
            return min(low, self.of(rest[0], depth)[0]), 1
        if op == "clamp":
            least, most = (*rest, None, None)[:2]
            least, most = (-math.inf if least is None else least), (math.inf if most is None else most)
            clamped = apply("min", apply("max", name("x"), name("least")), name("most"))
            return bounds(clamped, {"x": (low, high), "least": self.of(least, depth), "most": self.of(most, depth)})
        if op in _FILLS:
            return _FILLS[op], _FILLS[op]
        if op == "arange" and len(rest) < 2:
            return (low, self.of(rest[0], depth)[1]) if rest else (0, high)
        if op == "sigmoid":
            return 0, 1
        if isinstance(source, torch.Tensor) and isinstance(result, torch.Tensor):
            fewest, most = extent(source.numel())
            if op in ("argmax", "argmin", "count_nonzero"):
                return 0, most
            if op in ("sum", "cumsum"):
                terms = (fewest if op == "sum" and not rest else 0, most)
                return bounds(apply("*", name("x"), name("terms")), {"x": (low, high), "terms": terms})
        return _ANYTHING


def _wraps(result: Any) -> bool:
    return getattr(result, "dtype", None) in (torch.int8, torch.uint8, torch.int16)


def is_written_to(node: Node) -> bool:
    return any(_writes_to(user, node) for user in node.users)


def _writes_to(user: Node, value: Node) -> bool:
    """Whether `user` changes the value in place, itself or through a view."""
    if not isinstance(user.target, OpOverload) or not user.args or user.args[0] is not value:
        return False
    if schema_of(user.target).is_mutable:
        return True
    return user.target.is_view and is_written_to(user)
