"""Tells the tracer what is known of data-dependent sizes: declared checks, and what follows without being told."""

import math
import operator
from typing import Any

import torch

from exportpipe._upstream.exporting import node_of
from exportpipe._upstream.names import assume, aten, free_unbacked_symbols, pytree
from exportpipe.capture.data_calls import DataCall, result_values
from exportpipe.findings import DataSize
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.rewrites.sizes import extent
from exportpipe.rewrites.value_bounds import ValueBounds
from exportpipe.shapes.expr import SCALAR, Expr, Operators

SYMBOLIC: Operators = {
    **SCALAR,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "not": torch.sym_not,
}
_AT_MOST_ONE_PER_ELEMENT = {"nonzero", "argwhere", "where", "unique", "unique_consecutive"}


class Facts:
    def __init__(self, dims: dict[str, Any], values: ValueBounds) -> None:
        self.dims, self.values = dims, values
        self.sizes: dict[str, DataSize] = {}
        self.calls: list[DataCall] = []

    def learn(self, call: DataCall) -> None:
        self.calls.append(call)
        for text, size in named_sizes(call.result):
            symbols = free_unbacked_symbols(size)
            if len(symbols) == 1 and str(symbol := next(iter(symbols))) not in self.sizes:
                self.sizes[str(symbol)] = DataSize(call.op, call.nth, text, call.location)
                self._bound_by_operand(call, size)
        for check in call.checks:
            for condition in (part for required in check.require for part in required.conjuncts()):
                for values in result_values(condition, call.result, check):
                    self._assume(condition, values, call, check.location)

    def read_item(self, tensor: torch.Tensor) -> Any:
        """`item` as the tracer sees it, however it was spelled, bounded by the values that the tensor can hold."""
        low, high = self.values.of(node_of(tensor))
        number = aten("item")(tensor)
        if isinstance(number, torch.SymInt):
            keep_within(number, low, high)
        return number

    def describe(self, symbol: str) -> DataSize:
        return self.sizes.get(symbol) or DataSize("item", 0, "result", current_location())

    def _assume(self, condition: Expr, values: dict[str, Any], call: DataCall, place: str) -> None:
        if unknown := condition.names - {*values, *self.dims}:
            message = f"the check needs `{min(unknown)}`, which no input's size gives directly"
            raise ProblemError(Problem("check-unmatched", message, place))
        try:
            assume(condition.evaluate(self.dims | values, SYMBOLIC))
        except (RuntimeError, AssertionError) as error:
            message = f"the check `{condition}` on {call.op} ({place}) contradicts what is known of the result"
            raise ProblemError(Problem("check-false", message, call.location)) from error

    def _bound_by_operand(self, call: DataCall, size: Any) -> None:
        tensors = [arg for arg in pytree.tree_leaves(call.args) if isinstance(arg, torch.Tensor)]
        if not isinstance(size, torch.SymInt) or not size.node.expr.is_Symbol or not tensors:
            return
        limit: Any = None
        if call.op in _AT_MOST_ONE_PER_ELEMENT:
            limit = tensors[0].numel()
        elif call.op == "index" and len(tensors) == 2:
            limit = tensors[1].numel()
        elif call.op == "masked_select":
            limit = math.prod(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))
        elif call.op == "repeat_interleave":
            low, high = self.values.of(node_of(tensors[-1]))
            fewest, most = extent(tensors[-1].numel())
            most = most if most > 1 else extent(tensors[0].numel())[1]
            keep_within(size, max(low, 0) * fewest, high * most)
        elif call.op == "bincount":
            keep_within(size, 0, self.values.of(node_of(tensors[0]))[1] + 1 if len(call.args) == 1 else math.inf)
        if limit is not None:
            keep_within(size, int(call.op.startswith("unique") and extent(limit)[0] > 0), extent(limit)[1])


def keep_within(number: torch.SymInt, low: float, high: float) -> None:
    if math.isfinite(low):
        assume(number >= math.floor(low))
    if math.isfinite(high):
        assume(number <= math.ceil(high))


def named_sizes(result: Any, text: str = "result") -> list[tuple[str, Any]]:
    """Each size or number in the result, under the name that a check would give it."""
    if isinstance(result, torch.Tensor):
        return [(f"{text}.shape[{axis}]", size) for axis, size in enumerate(result.shape)]
    if isinstance(result, list | tuple):
        return [named for index, item in enumerate(result) for named in named_sizes(item, f"{text}[{index}]")]
    return [(text, result)] if isinstance(result, int | float | torch.SymInt | torch.SymFloat) else []
