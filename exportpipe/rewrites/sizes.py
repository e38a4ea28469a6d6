"""What a rewrite may ask about sizes without causing a guard."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from exportpipe._upstream.names import statically_known_true as always

__all__ = ["always", "extent", "per_axis", "varies"]


def varies(*sizes: Any) -> bool:
    return any(isinstance(size, torch.SymInt | torch.SymFloat) and size.node.expr.free_symbols for size in sizes)


def extent(size: Any) -> tuple[float, float]:
    """Bounds on a size. An end that is not known is infinite."""
    if not isinstance(size, torch.SymInt | torch.SymFloat):
        return size, size
    node: Any = size.node
    limits = node.shape_env.bound_sympy(node.expr)
    low, high = (float(end) for end in (limits.lower, limits.upper))
    return math.floor(low) if math.isfinite(low) else low, math.ceil(high) if math.isfinite(high) else high


def per_axis(value: Any, axes: int) -> list[Any]:
    """An argument that is given once for all axes, or once for each."""
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * axes if len(values) == 1 else values
