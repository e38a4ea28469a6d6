"""Runs the untouched eager model, which is the only reference, and tests the config's claims about it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from exportpipe._upstream.exporting import buffer_slots
from exportpipe.capture.data_calls import DataCall, DataCalls, result_values
from exportpipe.capture.entry import Entry
from exportpipe.capture.facts import named_sizes
from exportpipe.capture.taps import tapped
from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Spec
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.expr import describe
from exportpipe.user_code import blamed
from exportpipe.validate.compare import compare_outputs, scale_of
from exportpipe.validate.inputs import Inputs
from exportpipe.validate.samples import Episode, References, Sample, SampleError, Tolerance
from exportpipe.validate.store import Call, write_call

_NUDGES, _ROUNDING = 8, 1e-6


class _Saved(NamedTuple):
    table: dict[str, torch.Tensor]
    key: str
    buffer: torch.Tensor
    values: torch.Tensor


class Oracle:
    def __init__(self, spec: Spec, model: torch.nn.Module, entries: Mapping[str, Entry]) -> None:
        self.model, self.entries = model, entries
        self.device = with_environment(spec.model.device)
        self.inputs = {name: Inputs(entry, spec.validation.seed) for name, entry in entries.items()}
        self.checked_for_randomness: set[str] = set()
        self.initial = self._state()

    def references(self, episodes: list[Episode], watched: Collection[str], path: Path) -> References:
        """Write eager's results to `path`. For `watched` methods, also note data-dependent sizes and test checks."""
        references, scales = References(path, episodes), defaultdict(list)
        with path.open("wb") as file:
            for episode in episodes:
                self._restore(self.initial)
                for step, sample in enumerate(episode):
                    flat = self.inputs[sample.method].make(sample)
                    try:
                        outputs = self._reference(sample, flat, references if sample.method in watched else None)
                    except ProblemError as error:
                        # No config promises a row of padding alone, so it counts only where eager takes it.
                        if sample.values.startswith("empty_row"):
                            break
                        problem = replace(error.problem, dims=sample.dims, method=sample.method)
                        raise SampleError(problem, episode[: step + 1]) from error
                    if sample.values.startswith("empty_row") and not all(o.isfinite().all() for o in outputs.values()):
                        break
                    write_call(file, Call(episode[: step + 1], flat, outputs))
                    if sample.values == "typical":
                        scales[sample.method].append([scale_of(output) for output in outputs.values()])
        references.scales = {m: [statistics.median(s) for s in zip(*rows, strict=False)] for m, rows in scales.items()}
        return references

    def is_unstable(self, sample: Sample) -> bool:
        """Whether eager misses its own result when inputs and weights move by a rounding error, as it does at a tie."""
        flat = self.inputs[sample.method].make(sample)
        usual = {name: output.clone() for name, output in self.replaying((sample,))().items()}
        weights = [(weight, weight.data) for weight in self.model.parameters()]
        try:
            for _ in range(_NUDGES):
                for weight, exact in weights:
                    weight.data = _nudged(exact)
                self._restore(self.initial)
                if compare_outputs([*self.call(sample, [*map(_nudged, flat)]).values()], usual, Tolerance(), []).fault:
                    return True
            return False
        finally:
            for weight, exact in weights:
                weight.data = exact

    def tapped_references(self, episode: Episode, path: Path) -> References:
        """Eager's results for a program from `capture_tapped`."""
        self._restore(self.initial)
        with path.open("wb") as file:
            for step, sample in enumerate(episode):
                flat = self.inputs[sample.method].make(sample)
                with tapped(self.model) as taps:
                    outputs = self.call(sample, flat)
                write_call(file, Call(episode[: step + 1], flat, taps | outputs))
        return References(path, [episode])

    def call(self, sample: Sample, flat: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        doing = f"the config promises more than the model does; at {describe(sample.dims)} eager raises"
        doing += f" on {sample.values} values" * (sample.values != "typical")
        advice = "narrow `dims`, `relations` or `range` to what the model takes, or make valid inputs with `samples`"
        with blamed("eager-fails", doing, suggestion=advice), torch.no_grad():
            own = [tensor.to(self.device, copy=True) for tensor in flat]
            return self.entries[sample.method].call(own, lambda tensor, _: int(tensor))

    def replaying(self, episode: Episode) -> Callable[[], dict[str, torch.Tensor]]:
        """Bring the model to the state before the episode's last call, and return that call."""
        self._restore(self.initial)
        for sample in episode[:-1]:
            self.call(sample, self.inputs[sample.method].make(sample))
        return partial(self.call, episode[-1], self.inputs[episode[-1].method].make(episode[-1]))

    def _reference(self, sample: Sample, flat: list[torch.Tensor], watch: References | None) -> dict[str, torch.Tensor]:
        is_first = sample.method not in self.checked_for_randomness
        before = self._state() if watch or is_first else []
        if watch:
            # In a call of its own: a function mode switches some of torch's fast paths off.
            checks = self.entries[sample.method].method.checks
            with DataCalls(checks, partial(_observe, sample, watch)).watching(self.model):
                self.call(sample, flat)
            self._restore(before)
        outputs = self.call(sample, flat)
        if is_first:
            self.checked_for_randomness.add(sample.method)
            outputs = {name: output.clone() for name, output in outputs.items()}
            self._restore(before)
            if compare_outputs(list(self.call(sample, flat).values()), outputs, Tolerance(), []).fault:
                raise ProblemError(self._not_repeatable(sample, flat))
        return outputs

    def _not_repeatable(self, sample: Sample, flat: list[torch.Tensor]) -> Problem:
        with _FirstDraw() as watcher:
            self.call(sample, flat)
        if watcher.location is None:
            message = "the model is random, or keeps state outside its buffers: two equal calls in eval mode differ"
            return Problem(
                "model-random", message, suggestion="keep state with `register_buffer`; pass noise as an input"
            )
        message = "the model is random even in eval mode: two equal calls differ, so no artifact can match it"
        advice = "pass the noise as an input, or make this call depend on `self.training`"
        return Problem("model-random", message, watcher.location, suggestion=advice)

    def _state(self) -> list[_Saved]:
        return [_Saved(table, key, table[key], table[key].clone()) for _, table, key in buffer_slots(self.model)]

    def _restore(self, state: list[_Saved]) -> None:
        for saved in state:
            saved.table[saved.key] = saved.buffer
            if not torch.equal(saved.buffer, saved.values):
                saved.buffer.detach().copy_(saved.values)


def _nudged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor * (1 + _ROUNDING * torch.randn_like(tensor)) if tensor.is_floating_point() else tensor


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
