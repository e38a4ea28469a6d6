"""Decides whether an artifact that differs from eager is wrong, or differs only as eager's own result can."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from exportpipe.config.spec import Reference
from exportpipe.locations import error_location
from exportpipe.problems import ProblemError
from exportpipe.user_code import blamed, resolve
from exportpipe.validate.compare import Outputs, compare_output, compare_outputs, is_inexact, limits, scale_of
from exportpipe.validate.eager import Eager
from exportpipe.validate.other_rounding import OtherKernels, in_float64
from exportpipe.validate.row_order import in_order_of, row_axis
from exportpipe.validate.samples import Episode, Fault, Outcome, References, Tolerance, is_extreme, is_finite
from exportpipe.validate.store import Call, read_calls

# How many times further from the float64 result than eager an artifact may be.
_AS_NEAR = 4
_ROUNDING_RUNS, _TIE_RUNS, _TIE_ULPS = 3, 8, 8
# A result that moves by this share of its scale has not been rounded otherwise, but has jumped.
_JUMP = 0.01
# How many times as far as such a jump an artifact may be off, and the share of the scale that leaves no signal.
_AS_FAR, _NOISE = 3, 0.25
_MOST_REFUSALS = 3

type Run = Callable[[int], Outputs | None]


class Arbiter:
    """`compare` is the user's own comparison."""

    def __init__(self, eager: Eager, compare: Reference | None) -> None:
        self.eager, self.compare = eager, compare

    def settle(self, disputed: References, tolerance: Tolerance) -> list[Outcome]:
        """The outcome of each disputed call, up to a few that are wrong. `disputed` holds the artifact's results."""
        outcomes, refusals = [], 0
        for _, group in itertools.groupby(read_calls(disputed), lambda call: call.position[0]):
            calls = list(group)
            runs = _Runs(self.eager, calls[-1].episode, {call.position[1] for call in calls}, tolerance.precision)
            for call in calls:
                case = _Case(call, runs, tolerance, disputed.scales.get(call.episode[-1].method, []))
                outcomes.append(replace(self._settle(case), episode=call.episode))
                if outcomes[-1].fault:
                    refusals += 1
                    break
            if refusals >= _MOST_REFUSALS:
                break
        return outcomes

    def _settle(self, case: _Case) -> Outcome:
        if self.compare and is_finite(case.episode):
            return self._by_the_users_function(case, self.compare)
        outcome = compare_outputs(case.actual, case.expected, case.tolerance, case.scales)
        if outcome.fault is None:
            return outcome
        open_outputs = [name for name in case.expected if case.fault_of(name, case.actual)]
        is_stated = (case.tolerance.rtol, case.tolerance.atol) != (None, None)
        if not is_stated or is_extreme(case.episode):
            open_outputs = [name for name in open_outputs if not case.is_rounding(name)]
        if not open_outputs and any(map(case.is_mostly_noise, case.expected)):
            return Outcome(accepted_as="tie")
        if not open_outputs:
            return replace(outcome, fault=None, tolerance_used=None, accepted_as="rounding")
        names = case.reordered_outputs()
        if (is_extreme(case.episode) or not names) and all(map(case.is_a_tie, open_outputs)):
            return Outcome(accepted_as="tie")
        fault = case.fault_of(open_outputs[0], case.actual)
        assert fault
        if names:
            advice = f"validation:\n  unordered: [{', '.join(names)}]"
            fault = replace(fault, text=f"{fault.text}; the rows differ only in their order", suggestion=advice)
        return replace(outcome, fault=fault)

    def _by_the_users_function(self, case: _Case, source: Reference) -> Outcome:
        def refusal(outputs: Outputs) -> Fault | None:
            with blamed("compare", f"`{source.text}` failed", source.location):
                try:
                    resolve(source)(*({n: t.clone() for n, t in side.items()} for side in (case.expected, outputs)))
                except AssertionError as error:
                    reason = " ".join(str(error).split())[:400] or f"the assertion at {error_location(error)} is false"
                    return Fault("wrong-result", f"`{source.text}` refuses it: {reason}")
            return None

        if (fault := refusal(case.actual)) is None:
            return Outcome()
        is_tie = is_extreme(case.episode) and any(map(refusal, itertools.chain([case.expected], case.with_ties())))
        return Outcome(accepted_as="tie") if is_tie else Outcome(fault=fault)


class _Runs:
    """Eager's results at some steps of one episode, under each kind of rounding. A run is made when it is asked for."""

    def __init__(self, eager: Eager, episode: Episode, steps: set[int], precision: str | None) -> None:
        self.eager, self.episode, self.steps = eager, episode, steps
        self.plain = self._run(nullcontext)
        self.wide = self._run(lambda: in_float64(eager.tensors()))
        self.rounded = [self._run(OtherKernels, seed, 1, precision, False) for seed in range(_ROUNDING_RUNS)]
        self.tied = [self._run(OtherKernels, seed, _TIE_ULPS, precision, True) for seed in range(_TIE_RUNS)]

    def _run(self, mode: Callable[..., AbstractContextManager[Any]], *arguments: Any) -> Run:
        @cache
        def results() -> dict[int, Outputs]:
            found: dict[int, Outputs] = {}
            inputs = [self.eager.make(sample) for sample in self.episode]
            self.eager.restart(self.episode[0].ahead)
            # Not every model runs in float64.
            with suppress(ProblemError), mode(*arguments):
                for step, (sample, flat) in enumerate(zip(self.episode, inputs, strict=True)):
                    outputs = self.eager.call(sample, flat)
                    if step in self.steps:
                        found[step] = {name: output.to("cpu", copy=True) for name, output in outputs.items()}
            return found

        return lambda step: results().get(step)


class _Case:
    """One disputed call."""

    def __init__(self, call: Call, runs: _Runs, tolerance: Tolerance, scales: Sequence[float]) -> None:
        self.episode, self.step, self.runs = call.episode, call.position[1], runs
        self.tolerance, self.scales = tolerance, scales
        self.expected = runs.plain(self.step) or {}
        self.usual: Mapping[str, float] = dict(zip(self.expected, scales, strict=False))
        self.actual = in_order_of(self.expected, call.outputs, tolerance.unordered)

    def fault_of(self, name: str, outputs: Outputs) -> Fault | None:
        fault = compare_output(name, outputs[name], self.expected[name], self.tolerance, self.usual.get(name, 0)).fault
        return fault and replace(fault, output=name)

    def with_ties(self) -> Iterator[Outputs]:
        return self._results(self.runs.tied)

    def is_rounding(self, name: str) -> bool:
        """Whether the output is about as near to the float64 result as eager's own dtype gets."""
        ours, theirs = self.actual[name], self.expected[name]
        wide = next(self._results([self.runs.wide]), self.expected)[name]
        if ours.dtype != theirs.dtype or not ours.shape == theirs.shape == wide.shape or not is_inexact(theirs):
            return False
        rtol, atol, _ = limits(theirs, self.tolerance, self.usual.get(name, 0))
        wide = wide.to(torch.promote_types(wide.dtype, torch.float64))
        agreed = _same(ours, theirs) | (~theirs.isfinite() & (wide.isfinite() | self._is_poisoned(ours, theirs)))
        if not (ours.isfinite() & wide.isfinite() & theirs.isfinite() | agreed).all():
            return False

        def distance(tensor: torch.Tensor) -> float:
            shares = ((tensor - wide).abs() / (atol + rtol * wide.abs())).nan_to_num(0, 1e30)
            return float(torch.where(tensor.isfinite() & theirs.isfinite(), shares, 0).max())

        others = (outputs[name] for outputs in itertools.chain([self.expected], self._results(self.runs.rounded)))
        needed = (distance(ours) - 1) / _AS_NEAR
        return any(other.shape == wide.shape and distance(other) >= needed for other in others)

    def is_a_tie(self, name: str) -> bool:
        """Whether eager's own output jumps with rounding, so that this call cannot tell right from wrong."""
        ours, theirs = self.actual[name], self.expected[name]
        if ours.dtype != theirs.dtype or ours.ndim != theirs.ndim:
            return False
        # Rows that eager does not have may show the input's NaN.
        is_comparable = ours.shape == theirs.shape or is_finite(self.episode)
        has_own_nan = is_comparable and theirs.isfinite().all() and not ours.isfinite().all()
        for other in (outputs[name] for outputs in self.with_ties()):
            is_as_far = _gap(ours, theirs) <= _AS_FAR * _gap(other, theirs) or not is_inexact(theirs)
            if self._jumps(name, other) and is_as_far and not (has_own_nan and other.isfinite().all()):
                return True
        return False

    def is_mostly_noise(self, name: str) -> bool:
        """Of an output that differs by rounding alone: whether so much that any fault could hide in it."""
        ours, theirs = self.actual[name], self.expected[name]
        return _gap(ours, theirs) > _NOISE * max(scale_of(theirs), self.usual.get(name, 0))

    def reordered_outputs(self) -> list[str]:
        """Outputs that would agree as one set of rows, if that is all that is wrong."""
        wrong = [name for name in self.expected if self.fault_of(name, self.actual)]
        names = [n for n in self.expected if row_axis([self.expected[m].shape for m in (n, *wrong)]) is not None]
        tolerance = replace(self.tolerance, unordered=tuple(names))
        return [] if compare_outputs(self.actual, self.expected, tolerance, self.scales).fault else names

    def _is_poisoned(self, ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
        """Whether a sum with an infinite term gives infinity or NaN depends on how it is computed."""
        return theirs.isnan() & ours.isinf() & (not is_finite(self.episode))

    def _jumps(self, name: str, other: torch.Tensor) -> bool:
        theirs = self.expected[name]
        if other.shape != theirs.shape or not is_inexact(theirs):
            return not torch.equal(other, theirs)
        scale = limits(theirs, self.tolerance, self.usual.get(name, 0))[2]
        return not other.isclose(theirs, _JUMP, _JUMP * scale, equal_nan=True).all()

    def _results(self, runs: Sequence[Run]) -> Iterator[Outputs]:
        for run in runs:
            if (outputs := run(self.step)) is not None and outputs.keys() == self.expected.keys():
                yield in_order_of(self.expected, outputs, self.tolerance.unordered)


def _gap(a: torch.Tensor, b: torch.Tensor) -> float:
    """The largest difference, which is infinite if they differ in shape, NaN or infinity."""
    if a.shape != b.shape:
        return math.inf
    if not a.numel() or not is_inexact(b):
        return 0
    return float(torch.where(_same(a, b), 0, (a - b).abs().double().nan_to_num(math.inf, math.inf)).max())


def _same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())
