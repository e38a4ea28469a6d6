"""A trace freezes a Python number that counts calls. Tracing again with other counts shows whether that matters."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from exportpipe.capture.audit import serves
from exportpipe.capture.paths import Paths, explore
from exportpipe.capture.places import Place, name_of
from exportpipe.capture.trace import Tracer
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.cover import Cell
from exportpipe.shapes.expr import Sizes

_MANY_CALLS = 1_000_000_007
_MOST_QUESTIONS = 8
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and_")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

type Traced = Sequence[tuple[Tracer, Cell[Paths]]]


class _Questions:
    """The lines that use a counter. At the line `contrary`, its first comparison gets the wrong answer."""

    def __init__(self, contrary: str | None = None) -> None:
        self.contrary = contrary
        self.asked: dict[str | None, None] = {}
        self.last_use: str | None = None

    def counter(self, value: Any) -> Any:
        """A number that reports to us, as do those that are computed from it."""
        if (kind := type(value)) not in (int, float):
            return value

        def arithmetic(function: Callable[..., Any], is_reflected: bool) -> Callable[..., Any]:
            def method(_: Any, other: Any) -> Any:
                self.last_use = current_location()
                return self.counter(function(other, value) if is_reflected else function(value, other))

            return method

        def comparison(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda _, *other: self._answer(function(value, *other))

        methods: dict[str, Any] = {"__bool__": comparison(bool), "__hash__": kind.__hash__}
        methods |= {f"__{name}__": comparison(getattr(operator, name)) for name in _COMPARISONS}
        for name in _ARITHMETIC:
            function, name = getattr(operator, name), name.strip("_")
            methods |= {f"__{name}__": arithmetic(function, False), f"__r{name}__": arithmetic(function, True)}
        return type("Counter", (kind,), methods)(value)

    def _answer(self, truth: Any) -> Any:
        if type(truth) is not bool:
            return truth
        is_first = (line := current_location()) not in self.asked
        self.asked[line], self.last_use = None, line
        return truth != (is_first and line == self.contrary)


def require_no_counter_matters(traced: Traced) -> None:
    """`traced` holds a cell for each computation of each method."""
    steps = {place: step for tracer, cell in traced for place, step in _steps(tracer, cell).items()}
    if not steps or _dependence(traced, steps) is None:
        return
    for place, step in steps.items():
        if (questions := _dependence(traced, {place: step})) is not None:
            message = f"each call changes the Python number `{name_of(place)}`, and the result depends on it"
            advice = "keep it in a tensor, which artifacts carry"
            raise ProblemError(Problem("state", message, questions.contrary or questions.last_use, suggestion=advice))


def _steps(tracer: Tracer, cell: Cell[Paths]) -> dict[Place, Any]:
    """The numbers that a second call changes again, unlike the size of a cache. Each with the first call's step."""
    after = _numbers(cell.result, cell.point)
    initial = tracer.state.initial.values
    again = _traced_from(tracer, cell, lambda: after) if after else None
    changed = _numbers(again, cell.point) if again else {}
    return {
        place: after[place] - initial[place] or 1 for place in after if changed.get(place, after[place]) != after[place]
    }


def _numbers(paths: Paths, point: Sizes) -> dict[Place, Any]:
    """Without those that the data decides."""
    numbers = {}
    for trace in paths.traces:
        for place, value in trace.writes.numbers.items():
            if isinstance(value, torch.SymInt | torch.SymFloat) and trace.env.is_declared(value.node.expr):
                size = trace.env.expr_of(value.node.expr)
                value = size and size.evaluate(point)
            if type(value) in (int, float):
                numbers[place] = value
    return numbers


def _dependence(traced: Traced, steps: Mapping[Place, Any]) -> _Questions | None:
    """The questions of a trace that computes something else after many calls, or with one answer turned round."""
    for tracer, cell in traced:
        truthful = _Questions()
        if _differs(tracer, cell, steps, truthful):
            return truthful
        for line in list(truthful.asked)[:_MOST_QUESTIONS]:
            if _differs(tracer, cell, steps, contrary := _Questions(line)):
                return contrary
    return None


def _differs(tracer: Tracer, cell: Cell[Paths], steps: Mapping[Place, Any], questions: _Questions) -> bool:
    def counters() -> dict[Place, Any]:
        questions.asked.clear()
        initial = tracer.state.initial.values
        return {place: questions.counter(initial[place] + step * _MANY_CALLS) for place, step in steps.items()}

    later = _traced_from(tracer, cell, counters)
    return later is not None and not serves(later, cell)


def _traced_from(tracer: Tracer, cell: Cell[Paths], numbers: Callable[[], Mapping[Place, Any]]) -> Paths | None:
    """None if the model does not trace with these numbers, whose effect is then left to the series of calls."""
    tracer.numbers_at_start = numbers
    try:
        with suppress(ProblemError):
            return explore(tracer, cell.region, cell.point)
        return None
    finally:
        tracer.numbers_at_start = dict
