"""Conditions on sizes, computed at run time with tensors, for which every backend has all the operators."""

import torch

from exportpipe.shapes.expr import SCALAR, Operators

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
ON_TENSORS: Operators = {
    **SCALAR,
    "const": lambda value: torch.scalar_tensor(value, dtype=_DTYPES[type(value)]),
    "//": lambda a, b: (a - _remainder(a, b)) // b,
    "%": lambda a, b: _remainder(a, b),
    "/": lambda a, b: a.double() / b.double(),
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "if": torch.where,
    "floor": lambda a: a.double().floor().long(),
    "ceil": lambda a: a.double().ceil().long(),
    "int": lambda a: a.long(),
    "round": lambda a: a.double().round().long(),
    "float": lambda a: a.double(),
    "sqrt": lambda a: a.double().sqrt(),
}


def _remainder(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.fmod(torch.fmod(a, b) + b, b)
