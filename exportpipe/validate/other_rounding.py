"""Eager as it would be with other rounding: in float64, or with the errors that any right kernel may make."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exportpipe._upstream.float_limits import limits_as_of
from exportpipe._upstream.names import TorchDispatchMode, aten, pytree, schema_of

_CASTS = {torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16}
# Ops that add many terms, in an order of the kernel's choice.
_SUMS = re.compile(
    r"mm$|mv$|dot$|matmul|linear|conv|norm|softmax|attention|rnn|lstm|gru|fft|stft|sum|mean|^var|^std|prod|avg_pool|cdist"
    r"|upsample_.*(linear|cubic)|grid_sampler|scatter_add|index_add|scatter_reduce|embedding_bag|transformer|linalg"
)
# Ops whose last bits IEEE 754 leaves open. All others, comparisons and `round` among them, have one right result.
_APPROXIMATED = re.compile(
    r"a?(sin|cos|tan)h?|atan2|exp\w?\d?|log.*|erf\w*|r?sqrt|pow|sigmoid|[gs]?[ei]lu|softplus|mish"
)

# Ops that fast kernels, eager's among them, do not agree on at NaN or infinity.
_OPEN_BEYOND_FINITE = re.compile(
    r"^(max|avg)_pool|^(exp|gelu|maximum|minimum|softplus)$|log_sigmoid|(batch|group)_norm|attention|transformer|fft|stft"
    r"|upsample_bilinear|grid_sampler|cdist"
)
# Ops that promise no order among equal elements, with the place of their `dim` argument.
_PLACE_OF_DIM = {"topk": 2, "kthvalue": 2, "sort": 1}


@contextmanager
def in_float64(tensors: list[torch.Tensor]) -> Iterator[None]:
    """`tensors` are the model's own, which are widened for the time."""
    narrow = list({id(tensor): (tensor, tensor.data) for tensor in tensors if tensor.is_floating_point()}.values())
    default = torch.get_default_dtype()
    try:
        for tensor, values in narrow:
            tensor.data = values.double()
        torch.set_default_dtype(torch.float64)
        with limits_as_of(narrow[0][1].dtype if narrow else default), _Widened():
            yield
    finally:
        torch.set_default_dtype(default)
        for tensor, values in narrow:
            tensor.data = values


class _Widened(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map(_widened, (args, kwargs or {}))
        return args[0].double() if func in _CASTS else func(*args, **kwargs)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


class OtherKernels(TorchDispatchMode):
    """Moves what inexact ops take and give by up to `ulps` units in the last place of their dtype, or of `precision`.

    With `breaks_ties`, it also makes the other choice wherever kernels are not held to one.
    """

    supports_higher_order_operators = True

    def __init__(self, seed: int, ulps: float, precision: str | None, breaks_ties: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.generator, self.ulps, self.breaks_ties = torch.Generator().manual_seed(seed), ulps, breaks_ties
        self.least_step = torch.finfo(getattr(torch, precision)).eps if precision else 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0]
        if self.breaks_ties and (result := _other_choice(func, name, args, kwargs, self.generator)) is not None:
            return result
        is_sum = bool(_SUMS.search(name))
        if not (is_sum or _APPROXIMATED.fullmatch(name)) or schema_of(func).is_mutable:
            return func(*args, **kwargs)
        if is_sum:
            # Moving a layer's input does as much as moving its weights, at less cost.
            moved = 2 if name.startswith(("add", "badd")) else 1
            args = (*self._moved(args[:moved]), *args[moved:])
        return self._moved(func(*args, **kwargs))

    def _moved(self, values: Any) -> Any:
        def move(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point() and not tensor.is_complex():
                return tensor
            step = max(torch.finfo(tensor.dtype).eps, self.least_step) * self.ulps
            noise = torch.empty(tensor.shape).uniform_(-step, step, generator=self.generator).to(tensor.device)
            return torch.where(tensor.isfinite(), tensor + tensor * noise.to(tensor.dtype), tensor)

        return pytree.tree_map_only(torch.Tensor, move, values)


def _is_finite(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or bool(value.isfinite().all())


def _other_choice(func: Any, name: str, args: Any, kwargs: Any, generator: torch.Generator) -> Any:
    if name in _PLACE_OF_DIM and args[0].ndim and not kwargs.get("stable"):
        dim = args[_PLACE_OF_DIM[name]] if len(args) > _PLACE_OF_DIM[name] else kwargs.get("dim", -1)
        shuffled = torch.randperm(args[0].shape[dim], generator=generator).to(args[0].device)
        values, indices = func(args[0].index_select(dim, shuffled), *args[1:], **kwargs)
        return values, shuffled[indices]
    if name == "searchsorted" and args[0].isnan().any():
        # Such a sequence is not sorted, so the result depends on which elements a search visits.
        return func(torch.full_like(args[0], torch.nan), *args[1:], **kwargs)
    if name.startswith("max_pool") and args[0].isnan().any():
        # A kernel that passes over NaN may also forget what came before it in the window.
        forgotten = args[0].isnan() | (torch.rand(args[0].shape, generator=generator) < 0.7).to(args[0].device)
        lowest = args[0].nan_to_num().min()
        usual, other = (func(x, *args[1:], **kwargs) for x in (args[0], args[0].masked_fill(forgotten, lowest)))
        gaps = pytree.tree_leaves(usual)[0].isnan()
        return pytree.tree_map(lambda ours, theirs: ours.where(~gaps, theirs), usual, other)
    if _OPEN_BEYOND_FINITE.search(name) and not all(map(_is_finite, args[:3])):
        return func(*(x if _is_finite(x) else x.nan_to_num(0, 0, 0) for x in args[:3]), *args[3:], **kwargs)
    if name in ("exp", "sigmoid", "softplus", "_softmax") and args[0].is_floating_point():
        result = func(*args, **kwargs)
        return result * (result.abs() >= torch.finfo(result.dtype).tiny)
    is_cast = func is aten("_to_copy") and kwargs.get("dtype") not in (None, torch.bool)
    if (
        is_cast
        and args[0].is_floating_point()
        and not (kwargs["dtype"].is_floating_point or kwargs["dtype"].is_complex)
    ):
        # C leaves the result open where the integer cannot hold the value.
        limits = torch.iinfo(kwargs["dtype"])
        return func(torch.where((args[0] > limits.min - 1.0) & (args[0] < limits.max + 1.0), args[0], 1), **kwargs)
    return None
