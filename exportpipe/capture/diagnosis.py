"""Turns upstream's errors and our own findings into problems in the config's words, with a fix to paste."""

import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from torch.fx import Node

from exportpipe._upstream.names import GuardOnDataDependentSymNode
from exportpipe._upstream.shape_env import UNBOUNDED, AuditedShapeEnv
from exportpipe.findings import DataSize
from exportpipe.locations import error_location, from_stack_trace
from exportpipe.problems import Problem, ProblemError, summary
from exportpipe.shapes.advice import advice_to_exclude
from exportpipe.shapes.cover import Guard
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes, describe, name

_NO_KERNEL = ("No ONNX function found", "Missing out variants", "is not in Core ATen", "is not Aten Canonical")


def explain(
    code: str, error: BaseException, env: AuditedShapeEnv, sizes: Mapping[str, DataSize], point: Sizes | None = None
) -> Problem:
    """`code` is for an error that has no better explanation."""
    traceback.print_exception(error)
    chain = list(_causes(error))
    location = error_location(error) or _failing_node(chain)
    for cause in chain:
        if isinstance(cause, ProblemError):
            return cause.problem
        if isinstance(cause, GuardOnDataDependentSymNode):
            return _data_dependent(cause.cond, env, sizes, location)
    for cause in reversed(chain):
        if any(marker in str(cause) for marker in _NO_KERNEL):
            advice = "decompose the op with a rewrite of your own; see docs/extending.md"
            return Problem("missing-kernel", summary(cause), location, suggestion=advice)
    text = env.in_config_names(summary(chain[-1]))
    text = re.sub(r"\bu\d+\b", lambda match: _called(sizes.get(match[0])), text)
    return Problem(code, text, location, point)


def narrowed_range(env: AuditedShapeEnv, domain: Domain) -> Problem | None:
    for bound, place in env.collect_escaped():
        if (point := domain.find(bound.negated())) is not None:
            message = f"torch narrowed the range to `{bound}`, which leaves out {describe(point)} ({place})"
            return Problem("range-narrowed", message, None, point, advice_to_exclude(Guard(bound, ""), domain))
    return None


def unbounded(size: DataSize | None, location: str | None) -> Problem:
    message = f"{_called(size)} depends on the data and has no upper bound, so its memory cannot be planned"
    advice = _check_to_paste(size, f"{size.text} <= 1024") + "   # put the true bound here" if size else None
    return Problem("unbounded-size", message, size.location if size else location, suggestion=advice)


def _data_dependent(term: Any, env: AuditedShapeEnv, sizes: Mapping[str, DataSize], location: str | None) -> Problem:
    symbols = sorted((symbol for symbol in term.free_symbols if symbol not in env.meaning), key=str)
    question, known = env.expr_of(term), [sizes.get(str(symbol)) for symbol in symbols]
    subject = " and ".join(dict.fromkeys(map(_called, known)))
    if question is None or len(known) != 1 or known[0] is None or not question.is_condition:
        need = "a condition on" if question and question.is_condition else "the value of"
        return Problem(
            "data-dependent-guard", f"the export needs {need} {subject}, which only the data decides", location
        )
    limits = env.var_to_range[symbols[0]]
    # Of the two answers, a large size is the more likely to give the one that the user means.
    large = env.ledger.point | {f"?{symbols[0]}": int(min(limits.upper, UNBOUNDED))}
    claim: Expr = question if question.evaluate(large) else question.negated()
    claim = claim.substitute({f"?{symbols[0]}": name(known[0].text)})
    message = f"the export needs to know whether `{claim}` for {subject}, which only the data decides"
    return Problem("data-dependent-guard", message, location, suggestion=_check_to_paste(known[0], str(claim)))


def _check_to_paste(size: DataSize, condition: str) -> str:
    return f'checks:\n  - {{op: {size.op}, nth: {size.nth}, require: ["{condition}"]}}'


def _called(size: DataSize | None) -> str:
    return f"`{size.text}` of {size.op} at {size.location}" if size else "a size computed from tensor values"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _failing_node(chain: list[BaseException]) -> str | None:
    frames = [frame for error in chain for frame, _ in traceback.walk_tb(error.__traceback__)]
    nodes = (frame.f_locals.get(variable) for frame in reversed(frames) for variable in ("n", "node"))
    return next(filter(None, (from_stack_trace(node.stack_trace) for node in nodes if isinstance(node, Node))), None)
