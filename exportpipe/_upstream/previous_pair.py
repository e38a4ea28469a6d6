"""All that differs on torch 2.15 with ExecuTorch 1.6.

Once Torch-TensorRT takes the newer torch, delete this file and each line that uses it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from exportpipe._upstream.patching import expect, replaced

VERSIONS = {"torch": "2.15", "executorch": "1.6", "torch_tensorrt": "2.15"}
IS_INSTALLED = torch.__version__.startswith("2.15.")

# XNNPACK's layout pass would leave a softmax channels-last, to work along the wrong axis.
AXIS_OPS = ("_softmax",) if IS_INSTALLED else ()
# A copy is dropped inside XNNPACK's delegate, which leaves a partition whose output is its input.
MISHANDLED_OPS = ("clone", "_to_copy") if IS_INSTALLED else ()

expect(torch.nn.functional, scaled_dot_product_attention="...")


def lacks_kernel(op: Any) -> tuple[Any, ...]:
    """What a rewrite replaces, where ExecuTorch 1.7 has a kernel of its own and needs no rewrite."""
    return (op,) if IS_INSTALLED else ()


def mark_as_size(env: Any, symbol: Any) -> None:
    """Torch 2.15 lists the symbols that are sizes; later ones tell them by name."""
    if IS_INSTALLED:
        env.size_like.add(symbol)


def with_cache_of[Method](original: Any) -> Callable[[Method], Method]:
    """Torch 2.15 clears a method's cache through the instance, and so asks our override for it."""

    def decorate(method: Any) -> Any:
        method.cache_clear = original.cache_clear
        return method

    return decorate


def causal_flag_may_be_symbolic() -> AbstractContextManager[None]:
    """`is_causal=length > 1 and ...` is a SymBool at length 1, which torch's argument parser refuses."""
    original: Any = torch.nn.functional.scaled_dot_product_attention

    def attend(*args: Any, **options: Any) -> Any:
        return original(*args, **{k: bool(v) if isinstance(v, torch.SymBool) else v for k, v in options.items()})

    return replaced(torch.nn.functional, "scaled_dot_product_attention", attend) if IS_INSTALLED else nullcontext()
