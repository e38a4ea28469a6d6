"""Bounds a traced tensor's values, from the declared ranges of the inputs that it was computed from."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from exportpipe._upstream.names import OpOverload, schema_of
from exportpipe.rewrites.sizes import extent
from exportpipe.shapes.expr import apply, name
from exportpipe.shapes.intervals import Interval, bounds

_ANYTHING = (-math.inf, math.inf)
_SAME_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "narrow", "index", "index_select"),
    *("permute", "transpose", "t", "expand", "repeat", "clone", "contiguous", "detach", "alias", "unbind", "split"),
    *("gather", "masked_select", "flip", "roll", "amax", "amin", "chunk"),
}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floor_divide": "//", "remainder": "%", "div": "/"}
_ARITHMETIC |= {"maximum": "max", "minimum": "min", "clamp_min": "max", "clamp_max": "min"}


class ValueBounds:
    def __init__(self, inputs: Mapping[Node, Interval]) -> None:
        self.known = dict(inputs)

    def of(self, value: Any, depth: int = 0) -> Interval:
        if not isinstance(value, Node):
            return (value, value) if isinstance(value, int | float) else _ANYTHING
        if depth > 50 or any(_writes_to(user, value) for user in value.users):
            return _ANYTHING
        if value not in self.known:
            self.known[value] = self._derive(value, depth + 1)
        return self.known[value]

    def _derive(self, node: Node, depth: int) -> Interval:
        result = node.meta.get("val")
        if isinstance(result, torch.SymInt):
            return extent(result)
        if isinstance(result, torch.Tensor) and result.dtype is torch.bool:
            return 0, 1
        if node.op != "call_function" or not node.args:
            return _ANYTHING
        op = getattr(node.target, "__name__", "").partition(".")[0]
        first, *rest = node.args
        low, high = self.of(first, depth)
        source = first.meta.get("val") if isinstance(first, Node) else None
        if op in _SAME_VALUES or op == "getitem" or (op in ("max", "min") and not rest):
            return low, high
        if op in ("to", "_to_copy", "round", "floor", "ceil") and math.isfinite(high - low):
            fits = getattr(result, "dtype", None) not in (torch.int8, torch.uint8, torch.int16)
            return (math.floor(low), math.ceil(high)) if fits else _ANYTHING
        if op in _ARITHMETIC and len(rest) == 1 and not node.kwargs:
            operands = {"a": (low, high), "b": self.of(rest[0], depth)}
            return bounds(apply(_ARITHMETIC[op], name("a"), name("b")), operands)
        if op == "clamp":
            least, most = (*rest, None, None)[:2]
            least, most = (-math.inf if least is None else least), (math.inf if most is None else most)
            clamped = apply("min", apply("max", name("x"), name("least")), name("most"))
            return bounds(clamped, {"x": (low, high), "least": self.of(least, depth), "most": self.of(most, depth)})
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


def _writes_to(user: Node, value: Node) -> bool:
    """Whether `user` changes the value in place, itself or through a view."""
    if not isinstance(user.target, OpOverload) or not user.args or user.args[0] is not value:
        return False
    if schema_of(user.target).is_mutable:
        return True
    return user.target.is_view and any(_writes_to(next_user, user) for next_user in user.users)
