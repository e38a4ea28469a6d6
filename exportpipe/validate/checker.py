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
from exportpipe.validate.compare import compare_outputs
from exportpipe.validate.samples import Fault, Outcome, Probe, References, Tolerance
from exportpipe.validate.store import read_calls
from exportpipe.validate.values import generate

type Runners = Mapping[str, Callable[[Sequence[torch.Tensor]], Sequence[Any]]]
_MOST_ERRORS = 10


class Checker:
    """`load` opens the artifact in its initial state. `inputs` holds each method's flat inputs."""

    def __init__(self, load: Callable[[], Runners], inputs: Mapping[str, Sequence[Leaf]], has_state: bool) -> None:
        self.load, self.inputs, self.has_state = load, inputs, has_state
        self.runners, self.is_spoiled = load(), False

    def check(self, references: References, tolerance: Tolerance, progress: Path) -> list[Outcome]:
        """`progress` names the call under way, for whoever finds this process dead."""
        outcomes: list[Outcome] = []
        with progress.open("wb") as marker:
            for call in read_calls(references.path):
                method = call.episode[-1].method
                if len(call.episode) > 1 and outcomes[-1].fault:
                    continue
                os.pwrite(marker.fileno(), pickle.dumps(call.episode), 0)
                masks = [t.clone() for t, leaf in zip(call.inputs, self.inputs[method], strict=True) if _is_mask(leaf)]
                try:
                    actual = self.run(method, call.inputs, restart=len(call.episode) == 1)
                except Exception as error:
                    traceback.print_exc()
                    outcome = Outcome(fault=Fault("runtime-error", f"the runtime raised {summary(error)}"))
                else:
                    outcome = compare_outputs(actual, call.outputs, tolerance, references.scales.get(method, []), masks)
                outcomes.append(replace(outcome, episode=call.episode))
                if outcome.fault and sum(o.fault.code == "runtime-error" for o in outcomes if o.fault) >= _MOST_ERRORS:
                    break
        return outcomes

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
        call = next(read_calls(references.path))
        return lambda: self.run(call.episode[-1].method, call.inputs)


def seconds_per_call(call: Callable[[], Any], at_least: float = 0.02) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < at_least or not calls:
        call()
        calls += 1
    return elapsed / calls


def _is_mask(leaf: Leaf) -> bool:
    return isinstance(leaf, TensorInput) and leaf.fill == "padding_mask"
