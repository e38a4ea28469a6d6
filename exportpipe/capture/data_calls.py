"""Sees each call whose result only the data decides, in eager and in the trace alike, and matches checks to it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exportpipe._upstream.names import OpOverload, OpOverloadPacket, pytree
from exportpipe.config.spec import Check
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import Expr
from exportpipe.shapes.parse import RESULT

_ALWAYS = {"item", "tolist", "int", "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_INDEXING = {"getitem", "boolean_index", "boolean_indexing", "bool_index", "mask_index", "mask", "indexing"}
SCALAR_CALLS = ("item", "int", "tolist")


@dataclass(frozen=True)
class DataCall:
    """`nth` counts the earlier calls of this op anywhere in the method."""

    op: str
    nth: int
    location: str | None
    args: tuple[Any, ...]
    result: Any
    checks: tuple[Check, ...]


def op_name(spelled: str) -> str:
    """One name for `torch.nonzero`, `Tensor.nonzero()`, `aten::nonzero.default` and the like."""
    name = re.split(r"\.|::", spelled.removesuffix("()").removesuffix(".default"))[-1].strip("_")
    return "index" if name in _INDEXING else name


def result_values(condition: Expr, result: Any, check: Check) -> list[dict[str, Any]]:
    """The values of the `result...` names. A bare `result` that is a list stands for each of its items in turn."""
    values = {}
    for text in condition.names:
        if match := RESULT.fullmatch(text):
            try:
                value = result if match["item"] is None else _items(result)[int(match["item"])]
                values[text] = value if match["axis"] is None else _items(value)[0].shape[int(match["axis"])]
            except IndexError, AttributeError:
                raise ProblemError(_misfit(check, f"`{text}` does not exist", result)) from None
    if any(isinstance(value, torch.Tensor) for value in pytree.tree_leaves(values)):
        raise ProblemError(_misfit(check, "a tensor is checked by its sizes, as in `result.shape[0]`", result))
    listed = next((text for text, value in values.items() if isinstance(value, list)), None)
    return [values | {listed: item} for item in pytree.tree_leaves(values[listed])] if listed else [values]


class DataCalls(TorchFunctionMode):
    def __init__(self, checks: tuple[Check, ...], on_call: Callable[[DataCall], None]) -> None:
        super().__init__()
        self.checks, self.on_call = checks, on_call
        self.named = {op_name(check.op) for check in checks if check.op}
        self.inside: list[str] = []
        self.counts: Counter[Any] = Counter()

    @contextmanager
    def watching(self, model: torch.nn.Module) -> Iterator[None]:
        modules = dict(model.named_modules(remove_duplicate=False))
        with ExitStack() as stack:
            for name in {check.module for check in self.checks if check.module and check.module in modules}:
                # Not a hook: a method that calls `forward` directly would pass one by.
                stack.callback(vars(modules[name]).pop, "forward", None)
                vars(modules[name])["forward"] = partial(self._in_module, name, modules[name].forward)
            with self:
                yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        op = op_name(getattr(func, "__name__", ""))
        if self._is_data_call(func, op, args, kwargs or {}):
            inside = [c for c in self.checks if c.op and op_name(c.op) == op and c.module in (None, *self.inside)]
            self._report(op, inside, args, result)
        return result

    def _is_data_call(self, func: Any, op: str, args: Any, kwargs: Mapping[str, Any]) -> bool:
        if op == "index":
            indices = pytree.tree_leaves(args[1:])
            return any(isinstance(index, torch.Tensor) and index.dtype is torch.bool for index in indices)
        if op == "where":
            return len(args) + len(kwargs) == 1
        if op == "int":
            return bool(func.__name__ == "__int__")
        if op == "repeat_interleave":
            return isinstance(kwargs.get("repeats", args[:2][-1]), torch.Tensor)
        is_custom = isinstance(func, OpOverload | OpOverloadPacket) and not str(func).startswith(("aten.", "prim"))
        return op in _ALWAYS or op in self.named or is_custom

    def _in_module(self, name: str, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.inside.append(name)
        try:
            result = forward(*args, **kwargs)
        finally:
            self.inside.pop()
        if checks := [check for check in self.checks if check.op is None and check.module == name]:
            self._report(name, checks, (), result)
        return result

    def _report(self, op: str, candidates: list[Check], args: Any, result: Any) -> None:
        matched = tuple(check for check in candidates if check.nth in (None, self.counts[id(check)]))
        call = DataCall(op, self.counts[op], current_location(), tuple(args), result, matched)
        self.counts.update([op, *map(id, candidates)])
        self.on_call(call)


def _items(value: Any) -> list[Any]:
    return (
        list(value.values()) if isinstance(value, Mapping) else [*value] if isinstance(value, list | tuple) else [value]
    )


def _misfit(check: Check, reason: str, result: Any) -> Problem:
    kinds = [f"a tensor of rank {v.ndim}" if isinstance(v, torch.Tensor) else "a number" for v in _items(result)]
    return Problem(
        "check-unmatched", f"check on {check}: {reason}; the result is {', '.join(kinds[:4])}", check.location
    )
