"""Calls and eager's results, in a scratch file that one worker writes and others read."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

from exportpipe.validate.samples import Episode


class Call(NamedTuple):
    """`episode` ends with this call."""

    episode: Episode
    inputs: list[torch.Tensor]
    outputs: dict[str, torch.Tensor]


def write_call(file: IO[bytes], call: Call) -> None:
    record = call.episode, _packed(call.inputs), list(call.outputs), _packed(list(call.outputs.values()))
    pickle.dump(record, file, protocol=5)


def read_calls(path: Path) -> Iterator[Call]:
    with path.open("rb") as file:
        while file.peek(1):
            episode, inputs, names, outputs = pickle.load(file)
            yield Call(episode, _unpacked(inputs), dict(zip(names, _unpacked(outputs), strict=True)))


def _packed(tensors: Sequence[torch.Tensor]) -> list[Any]:
    # As raw bytes: torch's own pickling costs far more than a small model's call.
    flat = (tensor.detach().cpu().resolve_conj().contiguous().as_strided([tensor.numel()], [1]) for tensor in tensors)
    return [(t.dtype, tuple(t.shape), data.view(torch.uint8).numpy()) for t, data in zip(tensors, flat, strict=True)]


def _unpacked(records: list[Any]) -> list[torch.Tensor]:
    return [
        torch.from_numpy(data).view(dtype).view(shape) if data.size else torch.empty(shape, dtype=dtype)
        for dtype, shape, data in records
    ]
