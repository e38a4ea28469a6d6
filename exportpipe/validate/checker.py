"""Runs an artifact on stored calls. Its process has never seen the model's code."""

import os
import pickle
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from exportpipe.config.spec import Leaf, TensorInput
from exportpipe.problems import summary
from exportpipe.validate.compare import Outputs, compare_kinds, compare_outputs
from exportpipe.validate.samples import Fault, Outcome, Probe, References, Tolerance, has_edge_values, is_finite
from exportpipe.validate.store import Call, read_calls, write_call
from exportpipe.validate.values import generate

type Runners = Mapping[str, Callable[[Sequence[torch.Tensor]], Sequence[Any]]]
_MOST_ERRORS = 10


class Checker:
    """`load` opens the artifact in its initial state. `inputs` holds each method's flat inputs.

    `in_place` holds the numbers of those that the runtime writes to.
    """

    def __init__(
        self,
        load: Callable[[], Runners],
        inputs: Mapping[str, Sequence[Leaf]],
        in_place: Mapping[str, Sequence[int]],
        has_state: bool,
    ) -> None:
        self.load, self.inputs, self.in_place, self.has_state = load, inputs, in_place, has_state
        self.runners, self.is_spoiled = load(), False

    def check(self, references: References, tolerance: Tolerance, progress: Path, disputed: Path) -> list[Outcome]:
        """`progress` names the call under way, for whoever finds this process dead.

        The results that differ in a way that rounding might explain go to `disputed`, for the arbiter.
        """
        outcomes: list[Outcome] = []
        broken: set[int] = set()
        with progress.open("wb") as marker, disputed.open("wb") as file:
            for call in read_calls(references):
                if call.position[0] in broken:
                    continue
                os.pwrite(marker.fileno(), pickle.dumps(call.position), 0)
                outcome, actual = self._judge(call, tolerance, references.scales.get(call.episode[-1].method, []))
                outcomes.append(replace(outcome, episode=call.episode))
                if actual is None:
                    broken.add(call.position[0])
                elif tolerance.is_custom or (outcome.fault and tolerance.min_sqnr is None):
                    write_call(file, call.position, [], actual)
                if len(broken) >= _MOST_ERRORS:
                    break
        return outcomes

    def _judge(self, call: Call, tolerance: Tolerance, scales: Sequence[float]) -> tuple[Outcome, Outputs | None]:
        """With the artifact's outputs, unless the call came to nothing."""
        method = call.episode[-1].method
        masks = [t.clone() for t, leaf in zip(call.inputs, self.inputs[method], strict=True) if _is_mask(leaf)]
        try:
            results = [*self.run(method, call.inputs, restart=len(call.episode) == 1)]
        except Exception as error:
            traceback.print_exc()
            return Outcome(fault=Fault("runtime-error", f"the runtime raised {summary(error)}")), None
        results += [call.inputs[index] for index in self.in_place[method]]
        if len(results) != len(call.outputs):
            text = f"{len(results)} outputs, where eager has {len(call.outputs)}"
            return Outcome(fault=Fault("wrong-shape", text)), None
        actual = dict(zip(call.outputs, map(torch.as_tensor, results), strict=True))
        if tolerance.min_sqnr is not None and has_edge_values(call.episode):
            return compare_kinds(actual, call.outputs, is_finite(call.episode)), actual
        return compare_outputs(actual, call.outputs, tolerance, scales, masks), actual

    def run(self, method: str, inputs: Sequence[torch.Tensor], restart: bool = False) -> Sequence[Any]:
        if self.is_spoiled and restart:
            self.runners = {}
            self.runners = self.load()
        # A call that raises may leave a runtime halfway through its program.
        self.is_spoiled = True
        outputs = self.runners[method](inputs)
        self.is_spoiled = self.has_state
        return outputs

    def runs_outside(self, probe: Probe) -> bool:
        pairs = zip(self.inputs[probe.method], probe.sizes, strict=True)
        inputs = [generate("", leaf, probe.dims, "typical", sizes) for leaf, sizes in pairs]
        try:
            self.run(probe.method, inputs, restart=True)
        except Exception:
            return False
        return True

    def timer(self, references: References) -> Callable[[], Any]:
        call = next(read_calls(references))
        return lambda: self.run(call.episode[-1].method, call.inputs)


def seconds_per_call(call: Callable[[], Any], at_least: float = 0.02) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < at_least or not calls:
        call()
        calls += 1
    return elapsed / calls


def _is_mask(leaf: Leaf) -> bool:
    return isinstance(leaf, TensorInput) and leaf.fill == "padding_mask"
