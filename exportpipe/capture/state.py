"""What a model changes as it runs. A tensor that keeps its shape becomes a buffer, which artifacts carry."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from exportpipe._upstream import exporting
from exportpipe.capture.facts import SYMBOLIC
from exportpipe.capture.places import Place, Snapshot, name_of, put, roots_of, value_at
from exportpipe.locations import from_stack_trace
from exportpipe.problems import Problem, ProblemError
from exportpipe.rewrites.sizes import always


class Retrace(BaseException):
    """A trace has met state that earlier ones took for a constant. No handler in the model may catch this."""


@dataclass
class Writes:
    """What one call changed. `numbers` holds the new value of each plain number."""

    buffers: list[str] = field(default_factory=list)
    numbers: dict[Place, Any] = field(default_factory=dict)


class State:
    """Shared by the traces of all methods, since one may read what another writes."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.roots = model, roots_of(model)
        self.initial = Snapshot(self.roots)
        # The buffer that stands for each tensor kept elsewhere, and those of them that no result depends on.
        self.adopted: dict[Place, str] = {}
        self.unread: set[str] = set()
        # What changes, but cannot be a buffer.
        self.uncarried = dict.fromkeys(self.initial.iterators())
        self._found: dict[Place, bool] = {}

    @contextmanager
    def followed(self, writes: Writes, outputs: dict[str, torch.Tensor]) -> Iterator[None]:
        """Around one traced call, which fills in `outputs`. A buffer that is assigned anew is written in place."""
        slots = {name: (table, key) for name, table, key in exporting.buffer_slots(self.model)}
        buffers = {name: table[key] for name, (table, key) in slots.items()}
        counts = {name: exporting.write_count(buffer) for name, buffer in buffers.items()}
        homes = {name: place for place, name in self.adopted.items()}
        for place, name in self.adopted.items():
            put(self.roots, place, buffers[name].clone() if name in self.unread else buffers[name])
        before = Snapshot(self.roots)
        yield
        self._sort_out(before, writes)
        now = {name: table.get(key) for name, (table, key) in slots.items()}
        now |= {name: value_at(self.roots, place) for name, place in homes.items()}
        assigned = {name: new for name, new in now.items() if new is not buffers[name] and name not in self.unread}
        # An output or a new value may be the old value of another buffer, as in a delay line.
        overwritten = [buffers[name] for name in assigned]
        outputs.update({name: _apart_from(overwritten, output) for name, output in outputs.items()})
        for name, new in {name: _apart_from(overwritten, new) for name, new in assigned.items()}.items():
            _require_same_shape(name, buffers[name], new)
            buffers[name].copy_(new)
        for name, (table, key) in slots.items():
            table[key] = buffers[name]
        writes.buffers += [name for name, buffer in buffers.items() if exporting.write_count(buffer) != counts[name]]

    def adopt_found(self) -> None:
        """After a `Retrace`, outside the trace."""
        shared: dict[int, str] = {}
        for place, is_in_place in self._found.items():
            tensor = self.initial.values[place]
            # A write in place shows under each of a tensor's names.
            if is_in_place and id(tensor) in shared:
                self.adopted[place] = shared[id(tensor)]
            else:
                shared[id(tensor)] = self._as_buffer(place, tensor.detach().clone())
        self._found.clear()
        self.initial = Snapshot(self.roots)

    def _as_buffer(self, place: Place, tensor: torch.Tensor) -> str:
        name = name_of(place)
        owner, _, key = name.rpartition(".")
        module = dict(self.model.named_modules()).get(owner)
        if place[0] == "" and module is not None and getattr(module, key, None) is self.initial.values[place]:
            delattr(module, key)
            module.register_buffer(key, tensor)
            self.adopted[exporting.buffer_path("", name)] = name
            return name
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        while hasattr(self.model, name):
            name += "_"
        self.model.register_buffer(name, tensor)
        self.adopted[place] = name
        return name

    def _sort_out(self, before: Snapshot, writes: Writes) -> None:
        for place, new in before.changes().items():
            old = before.values.get(place)
            is_buffer = place[-2] == exporting.BUFFER_TABLE and isinstance(old, torch.Tensor)
            if place in self.adopted and _is_alike(old, new):
                continue
            if is_buffer or (place in self.adopted and self.adopted[place] not in self.unread):
                continue
            if _is_alike(old, new) and place in self.initial.values:
                self._found[place] = new is old
                continue
            self.uncarried[place] = None
            if isinstance(old, int | float) and not isinstance(old, bool):
                writes.numbers[place] = new
        if self._found:
            raise Retrace


def _is_alike(old: Any, new: Any) -> bool:
    if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor):
        return False
    same_kind = old.dtype is new.dtype and old.ndim == new.ndim
    return same_kind and all(always(a == b) for a, b in zip(old.shape, new.shape, strict=True))


def _apart_from(buffers: list[torch.Tensor], value: Any) -> Any:
    is_shared = isinstance(value, torch.Tensor) and any(exporting.shares_memory(value, buffer) for buffer in buffers)
    return value.clone() if is_shared else value


def _require_same_shape(name: str, buffer: torch.Tensor, new: Any) -> None:
    is_tensor = isinstance(new, torch.Tensor)
    if not is_tensor or new.ndim != buffer.ndim or any(map(SYMBOLIC["!="], new.shape, buffer.shape, strict=True)):
        node = exporting.node_of(new) if is_tensor else None
        message = f"`{name}` changes its shape; state must keep its shape"
        advice = "allocate it at its largest size, and write into that"
        raise ProblemError(
            Problem("state", message, from_stack_trace(node.stack_trace if node else None), suggestion=advice)
        )
