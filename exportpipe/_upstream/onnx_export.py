"""The ONNX exporter's steps, taken one by one so that a program is decomposed once, with our rewrites."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from onnxscript.rewriter import _matcher
from torch.export import ExportedProgram
from torch.onnx._internal.exporter import _core, _decomp, _fx_passes, _registration

from exportpipe._upstream.patching import expect, replaced

expect(_matcher, math="...")
expect(_core, export="model, ...")
expect(_decomp, get_onnx_implemented_overloads="registry", create_onnx_friendly_decomposition_table="...")
expect(_fx_passes, decompose_with_registry="exported_program, registry")
expect(_registration.ONNXRegistry, from_torchlib="opset_version")


@cache
def _registry(opset: int | None) -> Any:
    return _registration.ONNXRegistry.from_torchlib(opset or torch.onnx._constants.ONNX_DEFAULT_OPSET)


def decompositions(opset: int | None) -> dict[Any, Callable[..., Any]]:
    implemented = set(_decomp.get_onnx_implemented_overloads(_registry(opset)))
    return dict(_decomp.create_onnx_friendly_decomposition_table(implemented))


def constants_match_exactly() -> AbstractContextManager[None]:
    """The optimiser takes `x + 1e-9` for `x + 0`, and `x * 0.999999` for `x * 1`."""
    return replaced(_matcher, "math", SimpleNamespace(isclose=lambda a, b, **_: a == b))


def translate(program: ExportedProgram, opset: int | None, overrides: Mapping[Any, Callable[..., Any]]) -> Any:
    """The ONNX model of a program that `decompositions` was applied to."""
    registry = _registry(opset)
    for target, function in overrides.items():
        registry.register_op(target, function)
    with replaced(_fx_passes, "decompose_with_registry", lambda decomposed, _: decomposed), constants_match_exactly():
        return _core.export(program, registry=registry, verbose=False, opset_version=registry.opset_version).model
