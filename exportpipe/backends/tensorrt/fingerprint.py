"""Tells whether two lowerings compute the same. Engines cannot: their bytes differ from build to build."""

import hashlib
from collections.abc import Mapping

import torch
from torch.fx import GraphModule


def digest(module: torch.nn.Module, values: Mapping[str, object]) -> str:
    """Of the code, and of the tensors among `values`: folding can turn a size into a weight."""
    result = hashlib.sha256()
    for graph in module.modules():
        if isinstance(graph, GraphModule):
            result.update(graph.code.encode())
    for name, value in values.items():
        if isinstance(value, torch.Tensor):
            result.update(f"{name} {value.dtype} {value.shape}".encode())
            flat = value.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1)
            result.update(flat.view(torch.uint8).numpy().data)
    return result.hexdigest()
