"""ExecuTorch has next to no kernels for complex tensors. This carries each as its real and imaginary part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.exporting import export_through
from exportpipe._upstream.names import pytree
from exportpipe.rewrites.fourier import basis, centred, inverse_weights
from exportpipe.rewrites.sizes import varies


@dataclass
class Pair:
    re: Any
    im: Any


def _pair(value: Any) -> Pair:
    if isinstance(value, torch.Tensor) and not value.is_complex():
        return Pair(value, torch.zeros_like(value))
    return value if isinstance(value, Pair) else Pair(value.real, value.imag)


def _multiply(a: Any, b: Any) -> Pair:
    a, b = _pair(a), _pair(b)
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _divide(a: Any, b: Any) -> Pair:
    b = _pair(b)
    size = b.re * b.re + b.im * b.im
    return _multiply(a, Pair(b.re / size, -b.im / size))


def _stft(
    x: torch.Tensor,
    size: int,
    hop: Any = None,
    length: Any = None,
    window: Any = None,
    normalized: bool = False,
    onesided: Any = None,
    *_: Any,
) -> Pair:
    parts = basis(size, size if onesided is False else size // 2 + 1, x)
    kernel = torch.cat(parts) * centred(window, size, length, x) / size ** (0.5 * normalized)
    spectrum = F.conv1d(x.reshape(-1, 1, x.shape[-1]), kernel.unsqueeze(1), stride=hop or size // 4)
    return Pair(*spectrum.reshape(*x.shape[:-1], *spectrum.shape[1:]).chunk(2, -2))


def _scale(size: int, norm: str | None) -> float:
    return float(size ** -{"forward": 1, "ortho": 0.5}.get(norm or "", 0))


def _rfft(x: torch.Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Pair:
    x = F.pad(x.movedim(dim, -1), (0, (size := n or x.shape[dim]) - x.shape[dim]))
    return Pair(*((x @ part.T * _scale(size, norm)).movedim(-1, dim) for part in basis(size, size // 2 + 1, x)))


def _irfft(z: Pair, n: int | None = None, dim: int = -1, norm: str | None = None) -> torch.Tensor:
    size = n or 2 * (z.re.shape[dim] - 1)
    rows = [part * inverse_weights(size, z.re) / _scale(size, norm) for part in basis(size, size // 2 + 1, z.re)]
    re, im = (F.pad(part.movedim(dim, -1), (0, size // 2 + 1 - part.shape[dim])) for part in (z.re, z.im))
    return (re @ rows[0] + im @ rows[1]).movedim(-1, dim)


_RULES: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Pair(*x.unbind(-1)),
    "view_as_real": lambda z: torch.stack([z.re, z.im], -1),
    "complex": lambda re, im: Pair(*torch.broadcast_tensors(re, im)),
    "polar": lambda size, angle: Pair(size * angle.cos(), size * angle.sin()),
    "exp": lambda z: Pair(z.re.exp() * z.im.cos(), z.re.exp() * z.im.sin()),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "abs": lambda z: (z.re * z.re + z.im * z.im).sqrt(),
    "angle": lambda z: torch.atan2(z.im, z.re),
    "conj": lambda z: Pair(z.re, -z.im),
    "_conj": lambda z: Pair(z.re, -z.im),
    "mul": _multiply,
    "div": _divide,
    "add": lambda a, b: Pair(_pair(a).re + _pair(b).re, _pair(a).im + _pair(b).im),
    "sub": lambda a, b: Pair(_pair(a).re - _pair(b).re, _pair(a).im - _pair(b).im),
    "sym_size": lambda z, axis: z.re.shape[axis],
    "stft": _stft,
    "fft_rfft": _rfft,
    "fft_irfft": _irfft,
}
# Linear in their first argument, so they apply to each part alone.
_PARTWISE = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "narrow", "index", "index_select"}
_PARTWISE |= {"permute", "transpose", "expand", "repeat", "clone", "contiguous", "detach", "alias", "flip", "roll"}
_PARTWISE |= {"sum", "mean", "neg", "resolve_conj"}


def complex_nodes(program: ExportedProgram) -> list[Node]:
    """Those that touch a complex tensor, or none at all if there is one that we have no rule for."""
    nodes = [node for node in program.graph.nodes if any(map(_is_complex, (node, *node.all_input_nodes)))]
    return nodes if all(map(_has_rule, nodes)) else []


def without_complex(program: ExportedProgram) -> ExportedProgram:
    def run(node: Node, args: Any, kwargs: Any) -> Any:
        if not any(map(_is_complex, (node, *node.all_input_nodes))):
            return NotImplemented
        if _name(node) in _RULES:
            return _RULES[_name(node)](*args)
        return Pair(*(node.target(part, *args[1:], **kwargs) for part in (args[0].re, args[0].im)))  # type: ignore[operator]

    return export_through(program, run)


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _is_complex(node: Node) -> bool:
    return any(
        isinstance(value, torch.Tensor) and value.is_complex() for value in pytree.tree_leaves(node.meta.get("val"))
    )


def _has_rule(node: Any) -> bool:
    if _name(node) == "stft" and (
        node.target.__name__ != "stft.default" or any(map(_is_complex, node.all_input_nodes))
    ):
        return False
    if _name(node).startswith("fft_"):
        n, dim = [*node.args[1:], *(None, -1)[len(node.args) - 1 :]][:2]
        if isinstance(n, Node) or varies(node.args[0].meta["val"].shape[dim]):
            return False
    return node.op == "call_function" and (_name(node) in _PARTWISE or (_name(node) in _RULES and not node.kwargs))
