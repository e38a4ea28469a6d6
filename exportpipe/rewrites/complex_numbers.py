"""ExecuTorch has next to no kernels for complex tensors. This carries each as its real and imaginary part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from exportpipe._upstream.exporting import export_through
from exportpipe._upstream.names import pytree
from exportpipe.rewrites.fourier import basis, centred, fitted, inverse_weights
from exportpipe.rewrites.graph_edits import value
from exportpipe.rewrites.sizes import always, extent, varies

# The matrix for a length that varies is built at run time, and grows with its square.
_LONGEST_FFT = 2048


@dataclass
class Pair:
    re: Any
    im: Any


def _pair(z: Any) -> Pair:
    if isinstance(z, torch.Tensor) and not z.is_complex():
        return Pair(z, torch.zeros_like(z))
    return z if isinstance(z, Pair) else Pair(z.real, z.imag)


def _sides(parts: list[Any]) -> list[list[torch.Tensor]]:
    pairs = [*map(_pair, parts)]
    return [[z.re for z in pairs], [z.im for z in pairs]]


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


def _fft(x: Any, size: Any, dim: int, norm: str | None, kind: str) -> Any:
    """Along one axis, as a product with the DFT matrix. `kind` is fft, ifft, rfft or irfft."""
    parts = [part.movedim(dim, -1) for part in ((x.re, x.im) if isinstance(x, Pair) else (x,))]
    given = parts[0].shape[-1]
    if size is None or always(size == -1):
        size = 2 * (given - 1) if kind == "irfft" else given
    bins = size // 2 + 1 if kind.endswith("rfft") else size
    cosines, sines = basis(size, bins, parts[0])
    parts = [fitted(part, bins if kind == "irfft" else size) for part in parts]
    share = {"forward": 1, "ortho": 0.5}.get(norm or "", 0)
    length = torch.scalar_tensor(size, dtype=cosines.dtype, device=cosines.device)
    if kind == "irfft":
        weights = inverse_weights(size, cosines) * length**share
        return (parts[0] @ (cosines * weights) + parts[1] @ (sines * weights)).movedim(-1, dim)
    scale, sign = (length ** (share - 1), -1) if kind == "ifft" else (length**-share, 1)
    cosines, sines = (cosines * scale).T, (sines * (scale * sign)).T
    re, im = parts[0] @ cosines, parts[0] @ sines
    if parts[1:]:
        re, im = re - parts[1] @ sines, im + parts[1] @ cosines
    return Pair(re.movedim(-1, dim), im.movedim(-1, dim))


def _steps(name: str, rank: int, size: Any = None, dim: Any = None, norm: str | None = None) -> list[tuple[Any, ...]]:
    """The arguments of `_fft` for each axis of a transform such as `fft_rfft2`. Only the last axis is one-sided."""
    kind = name.removeprefix("fft_").rstrip("2n")
    if name.endswith("fft"):
        return [(size, -1 if dim is None else dim, norm, kind)]
    dims = dim or range(-2 if name.endswith("2") else -len(size) if size else -rank, 0)
    *others, last = zip(size or [None] * len(dims), dims, strict=True)
    steps = [(*axis, norm, kind.replace("r", "")) for axis in others]
    return [*steps, (*last, norm, kind)] if kind == "irfft" else [(*last, norm, kind), *steps]


def _transform(name: str, x: Any, *options: Any) -> Any:
    for step in _steps(name, (x.re if isinstance(x, Pair) else x).ndim, *options):
        x = _fft(x, *step)
    return x


_TRANSFORMS = {f"fft_{kind}{axes}" for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")}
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
    "pow": lambda z, exponent: reduce(_multiply, [z] * int(exponent)),
    "cat": lambda parts, dim=0: Pair(*(torch.cat(side, dim) for side in _sides(parts))),
    "stack": lambda parts, dim=0: Pair(*(torch.stack(side, dim) for side in _sides(parts))),
    "add": lambda a, b: Pair(_pair(a).re + _pair(b).re, _pair(a).im + _pair(b).im),
    "sub": lambda a, b: Pair(_pair(a).re - _pair(b).re, _pair(a).im - _pair(b).im),
    "sym_size": lambda z, axis: z.re.shape[axis],
    "stft": _stft,
    **{name: partial(_transform, name) for name in _TRANSFORMS},
}
# Linear in their first argument, so they apply to each part alone.
_PARTWISE = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "narrow", "index", "index_select"}
_PARTWISE |= {"permute", "transpose", "expand", "repeat", "clone", "contiguous", "detach", "alias", "flip", "roll"}
_PARTWISE |= {"sum", "mean", "neg", "resolve_conj", "fft_fftshift", "fft_ifftshift"}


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
    return any(isinstance(leaf, torch.Tensor) and leaf.is_complex() for leaf in pytree.tree_leaves(value(node)))


def _varying_lengths(node: Any) -> list[Any]:
    shapes = [value(node).shape, value(node.args[0]).shape]
    options = map_arg(node.args[1:], value)
    lengths = [shape[step[1]] for step in _steps(_name(node), len(shapes[0]), *options) for shape in shapes]
    return [*filter(varies, lengths)]


def are_beyond_onnx(nodes: list[Node]) -> bool:
    """The ONNX exporter has complex forms of its own, but none of `pow`, and its `irfft` keeps the example's length."""
    return any(_name(n) == "pow" or (_name(n).startswith("fft_irfft") and _varying_lengths(n)) for n in nodes)


def _has_rule(node: Any) -> bool:
    if _name(node) == "stft" and (
        node.target.__name__ != "stft.default" or any(map(_is_complex, node.all_input_nodes))
    ):
        return False
    if _name(node) == "pow" and node.args[1] not in range(1, 9):
        return False
    if _name(node) in _TRANSFORMS and any(extent(size)[1] > _LONGEST_FFT for size in _varying_lengths(node)):
        return False
    return node.op == "call_function" and (_name(node) in _PARTWISE or (_name(node) in _RULES and not node.kwargs))
