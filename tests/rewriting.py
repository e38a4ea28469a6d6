"""Runs rewrites on real tensors, with no trace."""

import importlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from exportpipe.rewrites.applying import Rewriter, built_in_rewrites


class _Ops(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, table):
        super().__init__()
        self.table = table

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:
            result = self.table[op](*args, **kwargs) if op in self.table else NotImplemented
        return op(*args, **kwargs) if result is NotImplemented else result


def rewritten(rules, backends, call):
    """The result of `call` under these rules, and whether any of them served."""
    rewriter, served = Rewriter(rules), []
    ops = rewriter.op_table(served) | rewriter.lowering_table(backends, True, served)
    # In inference mode, composite ops reach a dispatch mode whole, as they reach the tracer.
    with torch.inference_mode(), _Ops(ops), rewriter.function_mode(served):
        return call(), bool(served)


def let_every_size_vary(monkeypatch):
    """Rewrites step aside for fixed sizes, which is all that real tensors have."""
    for rule in built_in_rewrites():
        module = importlib.import_module(rule.function.__module__)
        if hasattr(module, "varies"):
            monkeypatch.setattr(module, "varies", lambda *sizes: any(size not in (None, -1) for size in sizes))
