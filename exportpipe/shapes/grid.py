"""Evaluates conditions at every point of a box at once, with numpy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exportpipe.shapes.expr import SCALAR, Expr, Operators
from exportpipe.shapes.intervals import bounds

_ELEMENTWISE = ("//", "%", "/", "floor", "ceil", "int", "round", "float", "sqrt")
_VECTOR: Operators = {
    **SCALAR,
    "//": np.floor_divide,
    "%": np.mod,
    "/": lambda a, b: np.where(b == 0, 0.0, np.true_divide(a, b)),
    "min": np.minimum,
    "max": np.maximum,
    "not": np.logical_not,
    "if": np.where,
    "floor": lambda a: np.floor(a).astype(np.int64),
    "ceil": lambda a: np.ceil(a).astype(np.int64),
    "int": lambda a: np.trunc(a).astype(np.int64),
    "round": lambda a: np.rint(a).astype(np.int64),
    "float": lambda a: np.asarray(a, np.float64),
    "sqrt": lambda a: np.sqrt(np.maximum(a, 0)),
}
_UNBOUNDED: Operators = {
    **_VECTOR,
    **{op: np.frompyfunc(SCALAR[op], 2 if op in ("//", "%", "/") else 1, 1) for op in _ELEMENTWISE},
    "const": lambda value: value if isinstance(value, bool) else np.array([value], object),
}


def holds_on(conditions: Sequence[Expr], box: Mapping[str, range]) -> NDArray[np.bool_]:
    """A mask with one axis per name that has several sizes, true where all conditions hold."""
    limits = {dim: (sizes[0], sizes[-1]) for dim, sizes in box.items()}
    terms = {term for condition in conditions for term in condition.walk()}
    # int64 would wrap without a word; Python's integers are slow but exact.
    overflows = any(abs(end) >= 2**63 for term in terms for end in bounds(term, limits))
    # Numpy takes at most 64 axes, and a detector has a size for each of its classes.
    wide = [dim for dim, sizes in box.items() if len(sizes) > 1]
    values: dict[str, Any] = {}
    for dim, sizes in box.items():
        axis = np.arange(sizes.start, sizes.stop, sizes.step).astype(object if overflows else np.int64)
        values[dim] = axis.reshape([-1 if other == dim else 1 for other in wide] or 1)
    mask = np.ones([len(box[dim]) for dim in wide] or 1, bool)
    with np.errstate(all="ignore"):
        for condition in conditions:
            mask &= condition.evaluate(values, _UNBOUNDED if overflows else _VECTOR)
    return mask
