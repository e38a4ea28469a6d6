"""All that differs on torch 2.15 with ExecuTorch 1.6. Delete this file once Torch-TensorRT takes the newer torch."""

from collections.abc import Callable
from typing import Any

VERSIONS = {"torch": "2.15", "executorch": "1.6", "torch_tensorrt": "2.15"}

# XNNPACK's layout pass would leave a softmax channels-last, to work along the wrong axis.
AXIS_OPS = ("_softmax",)


def mark_as_size(env: Any, symbol: Any) -> None:
    """Torch 2.15 lists the symbols that are sizes; later ones tell them by name."""
    if hasattr(env, "size_like"):
        env.size_like.add(symbol)


def with_cache_of[Method](original: Any) -> Callable[[Method], Method]:
    """Torch 2.15 clears a method's cache through the instance, and so asks our override for it."""

    def decorate(method: Any) -> Any:
        method.cache_clear = original.cache_clear
        return method

    return decorate
