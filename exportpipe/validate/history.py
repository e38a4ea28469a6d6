"""What earlier calls do to later ones: counters that can be moved far ahead, and state that no artifact carries."""

import itertools
import linecache
import math
import re
import sys
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from exportpipe.capture.places import Snapshot, name_of
from exportpipe.locations import is_model_code, location_of
from exportpipe.problems import Problem, ProblemError
from exportpipe.validate.compare import compare_outputs
from exportpipe.validate.eager import Eager
from exportpipe.validate.samples import Episode, Tolerance

# Past what float32 and int32 can count to.
_FAR = 2**32 + 2**20
_MOST_ELEMENTS = 4096

type State = dict[str, torch.Tensor]


def move_ahead(eager: Eager, one_round: Episode) -> tuple[int, dict[str, Any]]:
    """So many calls that the model's counters are far ahead, and their values then. No calls if it has none."""
    with suppress(ProblemError):
        start, *later = _states(eager, one_round, {})
        steps = {name: later[0][name] - start[name] for name in start if _counts(name, [start, *later])}
        # One that wraps round or saturates never gets that far.
        while steps:
            calls = _calls_to_go(start, steps)
            moved = {name: start[name] + step * calls for name, step in steps.items()}
            states = _states(eager, one_round, moved)
            if (going := {name: steps[name] for name in steps if _counts(name, states)}).keys() == steps.keys():
                eager.ahead[calls] = moved
                return calls, {name: value.tolist() for name, value in moved.items()}
            steps = going
    return 0, {}


def _states(eager: Eager, one_round: Episode, start: State) -> list[State]:
    """Before and after each of two rounds with other values."""
    eager.restart()
    eager.set_state(start)
    states = [eager.state()]
    for draw in range(2):
        for sample in (replace(sample, draw=draw) for sample in one_round):
            eager.call(sample, eager.make(sample))
        states.append(eager.state())
    return states


def _counts(name: str, states: list[State]) -> bool:
    """An integer that moves one way, or a float that moves by equal steps."""
    tensor = states[0][name]
    if tensor.dtype is torch.bool or tensor.is_complex() or tensor.numel() > _MOST_ELEMENTS:
        return False
    first, second = (after[name].double() - before[name].double() for before, after in itertools.pairwise(states))
    is_steady = (
        torch.allclose(first, second, 0.01, 0) if tensor.is_floating_point() else first.sign().equal(second.sign())
    )
    return is_steady and bool(first.any()) and bool(first.isfinite().all())


def _calls_to_go(start: State, steps: State) -> int:
    """Until all are far, but just short of where one outgrows its dtype."""
    wanted, allowed = 1, math.inf
    for name, step in steps.items():
        largest = float(step.double().abs().max())
        wanted = max(wanted, math.ceil(_FAR / largest))
        if step.is_floating_point():
            # Beyond that, a step that is no whole number is lost in rounding.
            allowed = min(allowed, (1 if (step % 1).any() else 400) / 800 / torch.finfo(step.dtype).eps)
        else:
            allowed = min(allowed, (torch.iinfo(step.dtype).max - int(start[name].max())) // largest - 4)
    return int(max(1, min(wanted, allowed)))


def uncarried_cause(eager: Eager, episode: Episode) -> Problem | None:
    """If the episode's last result depends on what earlier calls left outside the carried state, the problem."""
    with suppress(ProblemError):
        *_, expected = eager.play(episode)
        list(eager.play(episode[:-1]))
        carried = eager.state()
        eager.restart()
        eager.set_state(carried)
        if compare_outputs(eager.call(episode[-1], eager.make(episode[-1])), expected, Tolerance(), []).fault:
            return uncarried_problem(eager, episode)
    return None


def uncarried_problem(eager: Eager, episode: Episode) -> Problem:
    name, location = _first_write(eager, episode, eager.captured[episode[-1].method].uncarried)
    message = f"call {len(episode)} depends on `{name}`, which earlier calls change and no artifact can carry"
    advice = "keep it in a tensor that has its shape from the start, such as zeros in place of None"
    return Problem("state", message, location, suggestion=advice, method=episode[-1].method)


def _first_write(eager: Eager, episode: Episode, names: list[str]) -> tuple[str, str | None]:
    """Steps through the model's code up to the first line that changes one of these, or else that spells one."""
    eager.restart()
    before, lines, found = Snapshot(eager.roots), list[str](), list[str]()
    spelled: dict[str, str] = {}

    def step(frame: FrameType, event: str, _: Any) -> Any:
        if found or not is_model_code(frame):
            return None
        found.extend(name for name in sorted(map(name_of, before.changes())) if name in names)
        if not found:
            lines.append(location_of(frame))
            words = re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, frame.f_lineno))
            spelled.update({name: lines[-1] for name in names if name.split(".")[-1] in words} | spelled)
        return step

    inputs = [eager.make(sample) for sample in episode[:4]]
    sys.settrace(step)
    try:
        for sample, flat in zip(episode, inputs, strict=False):
            eager.call(sample, flat)
    finally:
        sys.settrace(None)
    if found and lines:
        return found[0], lines[-1]
    return next(iter(spelled.items()), (names[0].partition(".0")[0], None))
