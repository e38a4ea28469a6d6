"""Calls and eager's results, in a scratch file that one worker writes and others read."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import torch

from exportpipe.validate.samples import Episode, References

# The number of an episode, and of a call in it.
type Position = tuple[int, int]


class Call(NamedTuple):
    """`episode` ends with this call."""

    position: Position
    episode: Episode
    inputs: list[torch.Tensor]
    outputs: dict[str, torch.Tensor]


def write_call(
    file: IO[bytes], position: Position, inputs: Sequence[torch.Tensor], outputs: Mapping[str, torch.Tensor]
) -> None:
    pickle.dump((position, _packed(inputs), list(outputs), _packed(list(outputs.values()))), file, protocol=5)


def read_calls(references: References) -> Iterator[Call]:
    with references.path.open("rb") as file:
        while file.peek(1):
            (number, step), inputs, names, outputs = pickle.load(file)
            named = dict(zip(names, _unpacked(outputs), strict=True))
            yield Call((number, step), references.episodes[number][: step + 1], _unpacked(inputs), named)


def _packed(tensors: Sequence[torch.Tensor]) -> list[Any]:
    # As raw bytes: torch's own pickling costs far more than a small model's call.
    flat = (tensor.detach().cpu().resolve_conj().contiguous().as_strided([tensor.numel()], [1]) for tensor in tensors)
    return [(t.dtype, tuple(t.shape), data.view(torch.uint8).numpy()) for t, data in zip(tensors, flat, strict=True)]


def _unpacked(records: list[Any]) -> list[torch.Tensor]:
    return [
        torch.from_numpy(data).view(dtype).view(shape) if data.size else torch.empty(shape, dtype=dtype)
        for dtype, shape, data in records
    ]
