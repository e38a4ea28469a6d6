"""Torch unrolls a recurrent layer over the example's length. We keep the op whole, and lower it to a scan."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportpipe._upstream.exporting import shapes_from
from exportpipe._upstream.names import aten, scan_op
from exportpipe.rewrites.rewrite import Rewrite, rewrite
from exportpipe.rewrites.sizes import varies

type Tensors = Sequence[torch.Tensor]
type Cell = Callable[[torch.Tensor, torch.Tensor, Tensors], list[torch.Tensor]]


def _lstm(from_input: torch.Tensor, from_state: torch.Tensor, state: Tensors) -> list[torch.Tensor]:
    write, keep, candidate, read = (from_input + from_state).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * memory.tanh(), memory]


def _gru(from_input: torch.Tensor, from_state: torch.Tensor, state: Tensors) -> list[torch.Tensor]:
    ours, theirs = from_input.chunk(3, -1), from_state.chunk(3, -1)
    candidate = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
    return [candidate + (ours[1] + theirs[1]).sigmoid() * (state[0] - candidate)]


CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_state, _: [(from_input + from_state).tanh()],
    "rnn_relu": lambda from_input, from_state, _: [(from_input + from_state).relu()],
}


def run_layers(
    kind: str, x: torch.Tensor, initial: Any, weights: Tensors, biased: bool, layers: int, both: bool, live: Any = None
) -> tuple[torch.Tensor, ...]:
    """`x` is time-major. Where `live`, of shape [time, batch, 1], is false, the state stands still."""
    initial = list(initial) if kind == "lstm" else [initial]
    directions, finals = 1 + both, []
    per_run = len(weights) // (layers * directions)
    for layer in range(layers):
        outputs = []
        for backwards in range(directions):
            run = layer * directions + backwards
            own = weights[run * per_run : (run + 1) * per_run]
            steps = [F.linear(x, own[0], own[2] if biased else None), *([] if live is None else [live.to(x.dtype)])]
            steps = [tensor.flip(0) for tensor in steps] if backwards else steps
            recurrent = (own[1], *own[3:]) if biased else tuple(own[1:])
            *final, output = _scan(CELLS[kind], [part[run].clone() for part in initial], steps, recurrent, biased)
            outputs.append(output.flip(0) if backwards else output)
            finals.append(final)
        x = torch.cat(outputs, -1) if both else outputs[0]
    return x, *(torch.stack(parts) for parts in zip(*finals, strict=True))


def _scan(cell: Cell, state: Tensors, steps: Tensors, weights: Tensors, biased: bool) -> Any:
    def step(*flat: torch.Tensor) -> list[torch.Tensor]:
        old, (from_input, *live) = flat[: len(state)], flat[len(state) : len(state) + len(steps)]
        weight, *rest = flat[len(state) + len(steps) :]
        new = cell(from_input, F.linear(old[0], weight, rest.pop(0) if biased else None), old)
        if rest:
            new[0] = F.linear(new[0], rest[0])
        if live:
            new = [torch.where(live[0] > 0, after, before) for after, before in zip(new, old, strict=True)]
        return [*new, new[0].clone()]

    return scan_op(step, list(state), [tensor.contiguous() for tensor in steps], tuple(weights))


def _kept_whole(kind: str) -> Rewrite:
    op = aten(f"{kind}.input")

    def results(x: torch.Tensor, initial: Any, *options: Any) -> tuple[torch.Tensor, ...]:
        initial, both = initial if kind == "lstm" else [initial], options[5]
        output = x.new_empty(*x.shape[:2], initial[0].shape[-1] * (1 + both))
        if options[6]:
            output = x.new_empty(x.shape[1], x.shape[0], output.shape[2]).transpose(0, 1)
        return output, *(part.new_empty(part.shape) for part in initial)

    def keep(x: torch.Tensor, *rest: Any) -> Any:
        if not varies(x.shape[int(rest[-1])]):
            return NotImplemented
        with shapes_from(op, results):
            return op(x, *rest)

    return rewrite(op)(keep)


def _as_scan(kind: str) -> Rewrite:
    def lower(x: torch.Tensor, initial: Any, weights: Tensors, biased: bool, layers: int, *options: Any) -> Any:
        dropout, training, both, batch_first = options
        if not varies(x.shape[int(batch_first)]) or (dropout and training):
            return NotImplemented
        output, *finals = run_layers(
            kind, x.transpose(0, 1) if batch_first else x, initial, weights, biased, layers, both
        )
        return output.transpose(0, 1) if batch_first else output, *finals

    return rewrite(aten(f"{kind}.input"), backends=["executorch", "onnx", "aoti", "tensorrt", "branches"])(lower)


lstm, gru, rnn_tanh, rnn_relu = map(_kept_whole, CELLS)
lstm_scan, gru_scan, rnn_tanh_scan, rnn_relu_scan = map(_as_scan, CELLS)
