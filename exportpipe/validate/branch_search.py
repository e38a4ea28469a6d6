"""Finds out which sides of a model's branches on data the samples took, and searches for inputs that take the rest."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import torch

from exportpipe.capture.audit import Capture
from exportpipe.capture.entry import Entry
from exportpipe.config.spec import TensorInput
from exportpipe.problems import ProblemError
from exportpipe.shapes import sampling
from exportpipe.shapes.expr import Sizes
from exportpipe.validate.branch_paths import BranchPath, State, paths_of
from exportpipe.validate.inputs import Inputs
from exportpipe.validate.samples import FOR_ANY_DTYPE, FOR_FLOATS, NOT_FINITE, References, Sample, Side
from exportpipe.validate.store import read_calls, write_call
from exportpipe.validate.values import ends_of

_SCALES = [sign * 10.0**power for power in (1, -1, 2, -2, 3, -3, 4, 6, -6, 9, -12, 20) for sign in (1, -1)]
_STEPS = 60

type Flat = list[torch.Tensor]


class BranchSearch:
    def __init__(self, captures: Mapping[str, Capture], entries: Mapping[str, Entry], seed: int) -> None:
        self.paths = {name: paths_of(capture) for name, capture in captures.items()}
        self.inputs = {name: Inputs(entry, seed) for name, entry in entries.items()}
        self.taken: set[BranchPath] = set()

    def note(self, references: References, start: State) -> None:
        """Follow these calls, whose episodes start with `start` in place of the model's own values."""
        state = start
        for call in read_calls(references):
            paths = self.paths[call.episode[-1].method]
            if all(path in self.taken for own in self.paths.values() for path in own if path.goals):
                return
            state = start if len(call.episode) == 1 else state
            serving = [path for path in paths if path.serves(call.episode[-1].dims)]
            taken = {path: after for path in serving if (after := path.state_after(call.inputs, state)) is not None}
            self.taken.update(taken)
            state = next(iter(taken.values()), state)

    def sides_not_taken(self) -> dict[str, list[Side]]:
        missing = {}
        for method, paths in self.paths.items():
            taken = {side for path in paths if path in self.taken for side in path.sides}
            missing[method] = list(dict.fromkeys(side for path in paths for side in path.sides if side not in taken))
        return missing

    def search(self, path: Path) -> References:
        """Writes an input for each path that no call has taken, where one can be found."""
        found = References(path, [])
        with path.open("wb") as file:
            for method, paths in self.paths.items():
                for wanted in (each for each in paths if each.goals and each not in self.taken):
                    if result := self._input_taking(wanted, self.inputs[method]):
                        write_call(file, (len(found.episodes), 0), result[1], {})
                        found.episodes.append((Sample(method, result[0], "found", origin="branch"),))
        return found

    def _input_taking(self, path: BranchPath, inputs: Inputs) -> tuple[Sizes, Flat] | None:
        region = path.region
        for dims in sampling.unique([sampling.example(region), sampling.smallest(region), sampling.largest(region)]):
            space, nearest = _Space(inputs, dims), list[tuple[float, int, Flat]]()
            for number, flat in enumerate(space.guesses()):
                if (distance := path.distance(flat)) is None:
                    return dims, flat
                if all(tensor.isfinite().all() for tensor in (distance, *flat)):
                    nearest = sorted([*nearest, (float(distance), number, flat)])[:1]
            for start in (*(flat for *_, flat in nearest), space.typical) if space.free else ():
                if reached := _descend(path, space, start):
                    return dims, reached
        return None


class _Space:
    """The legal inputs at one size. `free` holds the range of each that may be changed at will."""

    def __init__(self, inputs: Inputs, dims: Sizes) -> None:
        self.inputs, self.dims = inputs, dims
        self.typical = inputs.make(Sample(inputs.method.name, dims))
        leaves = [] if inputs.method.samples else [leaf for _, leaf in inputs.entry.leaves]
        self.free = {
            index: ends_of(leaf, dims) or (-torch.inf, torch.inf)
            for index, leaf in enumerate(leaves)
            if isinstance(leaf, TensorInput) and not leaf.fill and leaf.dtype != "bool"
        }

    def guesses(self) -> Iterator[Flat]:
        alone = [f":{declared.name}" for declared in self.inputs.contract.inputs[:6]]
        ways = ["typical", "low", "high", "one", *FOR_ANY_DTYPE, *FOR_FLOATS]
        for values in (*ways, *(way + name for name in alone for way in ("low", "high", "zeros") if alone[1:])):
            with suppress(ProblemError):
                yield self.inputs.make(Sample(self.inputs.method.name, self.dims, values))
        for scale, index in itertools.product(_SCALES, self.free):
            for changed in (self.typical[index] * scale, self.typical[index] + scale):
                yield self.legal({index: changed})
        for way in NOT_FINITE:
            with suppress(ProblemError):
                yield self.inputs.make(Sample(self.inputs.method.name, self.dims, way))

    def legal(self, changed: Mapping[int, torch.Tensor], others: Flat | None = None) -> Flat:
        flat = list(others or self.typical)
        for index, values in changed.items():
            values = values.clamp(*self.free[index])
            flat[index] = (values if flat[index].is_floating_point() else values.round()).to(flat[index].dtype)
        return flat


def _descend(path: BranchPath, space: _Space, flat: Flat) -> Flat | None:
    """Newton's steps on the distance to the first branch that goes the other way, each a little past the root."""
    floats = [index for index in space.free if flat[index].is_floating_point()]
    for step in range(_STEPS):
        varied = [tensor.detach().requires_grad_(index in floats) for index, tensor in enumerate(flat)]
        try:
            if (distance := path.distance(varied)) is None:
                return flat
            gradients = torch.autograd.grad(distance, [varied[index] for index in floats], materialize_grads=True)
        except RuntimeError:
            return None
        gradients = tuple(gradient.double().nan_to_num(0, 0, 0) for gradient in gradients)
        if not (steepness := sum(float(gradient.square().sum()) for gradient in gradients)):
            return None
        length = (distance.item() * (1 + 0.1 * (step % 2)) + 1e-6) / steepness
        flat = space.legal(
            {i: flat[i] - length * gradient for i, gradient in zip(floats, gradients, strict=True)}, flat
        )
    return None
