"""Imports the libraries in a process that will fork, leaving out slow imports that we do not use."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any


def fork_unless_told_otherwise() -> None:
    """For the model's own pools and data loaders: a fresh interpreter could not import its file by name.

    After `set_start_method`, the model's own call of it would raise.
    """
    choice: Any = multiprocessing.context._default_context
    choice._default_context = multiprocessing.get_context("fork")


def import_torch() -> None:
    # A fork hangs once OpenMP has threads, or CUDA has been initialised.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import torch

    torch.set_num_threads(1)


def import_executorch() -> None:
    import yaml

    # ExecuTorch reads its table of ops with a pure-Python parser, and imports all of Inductor for one function.
    parser = SimpleNamespace(YAML=lambda typ: SimpleNamespace(load=lambda text: yaml.load(text, yaml.CSafeLoader)))
    inductor = "torch._inductor.fx_passes.post_grad"

    def decompose(graph: Any) -> None:
        if any("auto_functionalized" in str(node.target) for node in graph.nodes):
            importlib.import_module(inductor).decompose_auto_functionalized(graph)

    with (
        _standing_in("ruamel.yaml", parser),
        _standing_in(inductor, SimpleNamespace(decompose_auto_functionalized=decompose)),
    ):
        importlib.import_module("executorch.exir")


@contextmanager
def _standing_in(name: str, module: Any) -> Iterator[None]:
    """Whoever imports the module afterwards gets the real one."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = module
    try:
        yield
    finally:
        del sys.modules[name]
