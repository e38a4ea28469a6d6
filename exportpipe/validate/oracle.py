"""Records eager's results on the samples, and tests the config's claims about the model."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from exportpipe.capture.data_calls import DataCall, DataCalls, result_values
from exportpipe.capture.facts import named_sizes
from exportpipe.capture.taps import tapped
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import describe
from exportpipe.validate.compare import Outputs, compare_outputs, scale_of
from exportpipe.validate.eager import Eager
from exportpipe.validate.history import uncarried_problem
from exportpipe.validate.samples import Episode, References, Sample, SampleError, Tolerance, is_extreme, is_finite
from exportpipe.validate.store import write_call


class Oracle:
    def __init__(self, eager: Eager) -> None:
        self.eager = eager
        self.checked_for_randomness: set[str] = set()

    def references(self, episodes: list[Episode], path: Path) -> References:
        """Write eager's results to `path`."""
        references, scales, variety = References(path, episodes), defaultdict(list), _Variety()
        with path.open("wb") as file:
            for number, episode in enumerate(episodes):
                for step, (flat, outputs) in enumerate(self._defined_calls(episode, references)):
                    write_call(file, (number, step), flat, outputs)
                    if is_finite(so_far := episode[: step + 1]):
                        variety.note(episode[step], outputs)
                    if episode[step].values == "typical" and not is_extreme(so_far):
                        scales[episode[step].method].append([scale_of(output) for output in outputs.values()])
        references.scales = {m: [statistics.median(s) for s in zip(*rows, strict=False)] for m, rows in scales.items()}
        references.varying = variety.varying
        return references

    def tapped_references(self, episode: Episode, path: Path) -> References:
        """Eager's results for a program from `capture_tapped`."""
        self.eager.restart(episode[0].ahead)
        with path.open("wb") as file:
            for step, sample in enumerate(episode):
                flat = self.eager.make(sample)
                with tapped(self.eager.model) as taps:
                    outputs = self.eager.call(sample, flat)
                write_call(file, (0, step), flat, taps | outputs)
        return References(path, [episode])

    def _defined_calls(self, episode: Episode, references: References) -> Iterator[tuple[list[torch.Tensor], Outputs]]:
        """Inputs and outputs, up to a call that no config promises and that eager does not take."""
        self.eager.restart(episode[0].ahead)
        for step, sample in enumerate(episode):
            so_far, is_padding = episode[: step + 1], sample.way == "empty_row"
            try:
                flat = self.eager.make(sample)
                outputs = self._reference(sample, flat, references)
            except ProblemError as error:
                is_a_false_claim = error.problem.code == "check-false" and is_finite(so_far)
                if is_padding or (is_extreme(so_far) and not is_a_false_claim):
                    return
                if error.problem.code == "samples":
                    raise
                raise SampleError(replace(error.problem, dims=sample.dims, method=sample.method), so_far) from error
            if is_padding and not all(output.isfinite().all() for output in outputs.values()):
                return
            yield flat, outputs

    def _reference(self, sample: Sample, flat: list[torch.Tensor], references: References) -> Outputs:
        eager, checks = self.eager, self.eager.entries[sample.method].method.checks
        is_first = sample.method not in self.checked_for_randomness
        is_watched = bool(eager.captured) and bool(checks or eager.captured[sample.method].data_dependent)
        if not is_first and not is_watched:
            return eager.call(sample, flat)
        before = eager.moment()
        if is_watched:
            # In a call of its own: a function mode switches some of torch's fast paths off.
            with DataCalls(checks, partial(_observe, sample, references)).watching(eager.model):
                eager.call(sample, flat)
            before.restore()
        outputs = eager.call(sample, flat)
        if is_first:
            self.checked_for_randomness.add(sample.method)
            outputs = {name: output.clone() for name, output in outputs.items()}
            before.restore()
            if compare_outputs(eager.call(sample, flat), outputs, Tolerance(), []).fault:
                raise ProblemError(self._not_repeatable(sample, flat))
        return outputs

    def _not_repeatable(self, sample: Sample, flat: list[torch.Tensor]) -> Problem:
        with _FirstDraw() as watcher:
            self.eager.call(sample, flat)
        if watcher.location is None and self.eager.captured and self.eager.captured[sample.method].uncarried:
            return uncarried_problem(self.eager, (sample, sample))
        if watcher.location is None:
            message = "the model is random, or keeps state that cannot be reset: two equal calls in eval mode differ"
            return Problem("model-random", message, suggestion="keep state in tensors; pass noise as an input")
        message = "the model is random even in eval mode: two equal calls differ, so no artifact can match it"
        advice = "pass the noise as an input, or make this call depend on `self.training`"
        return Problem("model-random", message, watcher.location, suggestion=advice)


class _Variety:
    """Finds the outputs that tell one input from another: by their values, or by their shapes at the same dims."""

    def __init__(self) -> None:
        self.varying: set[tuple[str, str]] = set()
        self.values: dict[tuple[str, str], torch.Tensor] = {}
        self.shapes: dict[Any, torch.Size] = {}

    def note(self, sample: Sample, outputs: Outputs) -> None:
        for name, output in outputs.items():
            if (key := (sample.method, name)) in self.varying:
                continue
            values = output.nan_to_num().flatten()
            values = values[:1].clone() if (values == values[:1]).all() else values
            has_other_values = len(values) > 0 and not torch.equal(self.values.setdefault(key, values), values)
            if has_other_values or self.shapes.setdefault((key, describe(sample.dims)), output.shape) != output.shape:
                self.varying.add(key)


class _FirstDraw(torch.overrides.TorchFunctionMode):
    location: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        if self.location is None and not torch.equal(before, torch.get_rng_state()):
            self.location = current_location()
        return result


def _observe(sample: Sample, references: References, call: DataCall) -> None:
    for text, size in named_sizes(call.result)[:8]:
        if isinstance(size, int):
            references.sizes_seen.setdefault((sample.method, call.op, text, call.location), set()).add(int(size))
    for check in call.checks:
        for condition in check.require:
            for values in result_values(condition, call.result, check):
                if not condition.evaluate(sample.dims | values):
                    found = ", ".join(f"{text} is {value}" for text, value in values.items())
                    where = f"at {describe(sample.dims)} with {sample.values} values"
                    message = f"the check `{condition}` on {check} ({check.location}) is false {where}: {found}"
                    advice = "correct the check, or keep such inputs out with `range` or `samples`"
                    raise ProblemError(Problem("check-false", message, call.location, suggestion=advice))
