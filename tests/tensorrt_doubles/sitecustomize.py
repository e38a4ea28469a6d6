"""With this folder on PYTHONPATH, the real torch_tensorrt runs on the CPU, in every process of a command."""

import importlib
import os
import sys
from contextlib import contextmanager
from importlib.machinery import PathFinder
from unittest import mock


@contextmanager
def a_gpu_for_exportpipe():
    yield
    import torch

    # Torch itself must go on seeing none, or it would start CUDA.
    torch.cuda.is_available = lambda: sys._getframe(1).f_globals["__name__"].startswith("exportpipe.backends")


@contextmanager
def python_only_mode():
    is_file = os.path.isfile
    with mock.patch("os.path.isfile", lambda path: "libtorchtrt" not in str(path) and is_file(path)):
        yield
    importlib.import_module("cpu_engine").install()


@contextmanager
def imported_before_workers_fork():
    """Saves seconds in each worker. With a real GPU this import starts CUDA, which does not survive a fork."""
    yield
    importlib.import_module("torch_tensorrt")


class AroundImports:
    def __init__(self, managers):
        self.managers = managers

    def find_spec(self, name, path=None, target=None):
        if name not in self.managers or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        spec.loader.exec_module = self.managers[name]()(spec.loader.exec_module)
        return spec


MANAGERS = {
    "torch": a_gpu_for_exportpipe,
    "torch_tensorrt": python_only_mode,
    "exportpipe.pipeline.jobs": imported_before_workers_fork,
}
sys.meta_path.insert(0, AroundImports(MANAGERS))
