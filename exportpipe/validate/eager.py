"""The untouched eager model, which is the only reference: its calls, and the state that they start from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

from exportpipe._upstream.exporting import buffer_path
from exportpipe.capture.entry import Entry
from exportpipe.capture.places import Place, Snapshot, name_of, put, roots_of, value_at
from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Spec
from exportpipe.findings import Captured
from exportpipe.runtime.contract import next_name
from exportpipe.shapes.expr import describe
from exportpipe.user_code import blamed
from exportpipe.validate.inputs import Inputs
from exportpipe.validate.samples import Episode, Sample


@dataclass
class Moment:
    """All of the model's state at one time."""

    places: Snapshot
    contents: list[tuple[torch.Tensor, torch.Tensor]]

    def restore(self) -> None:
        self.places.restore()
        for tensor, values in self.contents:
            tensor.detach().copy_(values)


class Eager:
    def __init__(self, spec: Spec, model: torch.nn.Module, entries: Mapping[str, Entry]) -> None:
        self.model, self.entries, self.roots = model, entries, roots_of(model)
        self.device = with_environment(spec.model.device)
        self.inputs = {name: Inputs(entry, spec.validation.seed) for name, entry in entries.items()}
        self.captured: Mapping[str, Captured] = {}
        # Where each buffer of the artifact's state is in this model, and all tensors that a call may write to.
        self.carried: dict[str, Place] = {}
        self._written: list[Place] = []
        # The counters' values after so many calls.
        self.ahead: dict[int, dict[str, torch.Tensor]] = {}
        self._initial: Moment | None = None

    def learn(self, captured: Mapping[str, Captured]) -> None:
        """What the calls change. What capture has missed is never reset, and so shows as a wrong result."""
        if self.captured:
            return
        self.captured = captured
        named = {name_of(place): place for place in Snapshot(self.roots).values}
        adopted = {buffer: named[name] for summary in captured.values() for buffer, name in summary.adopted.items()}
        buffers = [buffer for summary in captured.values() for buffer in summary.writes]
        self.carried = {buffer: adopted.get(buffer) or buffer_path("", buffer) for buffer in buffers}
        self._written = list((adopted | self.carried).values())
        if self._written or any(summary.uncarried for summary in captured.values()):
            self._initial = self.moment()

    def moment(self) -> Moment:
        tensors = [value_at(self.roots, place) for place in self._written]
        return Moment(Snapshot(self.roots), [(t, t.detach().clone()) for t in tensors if isinstance(t, torch.Tensor)])

    def restart(self, ahead: int = 0) -> None:
        if self._initial:
            self._initial.restore()
        self.set_state(self.ahead[ahead] if ahead else {})

    def state(self) -> dict[str, torch.Tensor]:
        return {buffer: value_at(self.roots, place).detach().clone() for buffer, place in self.carried.items()}

    def tensors(self) -> list[torch.Tensor]:
        return [value for value in Snapshot(self.roots).values.values() if isinstance(value, torch.Tensor)]

    def set_state(self, values: Mapping[str, torch.Tensor]) -> None:
        for buffer, value in values.items():
            put(self.roots, self.carried[buffer], value.clone())

    def call(self, sample: Sample, flat: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The outputs, then each input that the method writes to."""
        doing = f"the config promises more than the model does; at {describe(sample.dims)} eager raises"
        if sample.values != "typical":
            doing += f" on {sample.values} values"
        advice = "narrow `dims`, `relations` or `range` to what the model takes, or make valid inputs with `samples`"
        with blamed("eager-fails", doing, suggestion=advice), torch.no_grad():
            own = [tensor.to(self.device, copy=True) for tensor in flat]
            outputs = self.entries[sample.method].call(own, lambda tensor, _: int(tensor))
        written = self.captured[sample.method].written_inputs if self.captured else []
        pairs = zip(self.inputs[sample.method].contract.inputs, own, strict=True)
        return outputs | {next_name(declared.name): tensor for declared, tensor in pairs if declared.name in written}

    def make(self, sample: Sample) -> list[torch.Tensor]:
        return self.inputs[sample.method].make(sample)

    def play(self, episode: Episode) -> Iterator[dict[str, torch.Tensor]]:
        """Each call's outputs, from the episode's start."""
        self.restart(episode[0].ahead)
        for sample in episode:
            yield {name: output.clone() for name, output in self.call(sample, self.make(sample)).items()}
