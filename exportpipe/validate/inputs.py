"""Makes a sample's flat inputs: generated, from the user's `samples` function, or from real `data`."""

import glob
import os
import random
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy
import torch

from exportpipe.capture.contracts import input_contract
from exportpipe.capture.entry import Entry
from exportpipe.capture.model import read_tensors
from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Reference, flat_name
from exportpipe.runtime.arguments import as_flat_tensor
from exportpipe.runtime.contract import ContractError, MethodContract
from exportpipe.shapes.expr import Sizes, describe
from exportpipe.user_code import blamed, parameters_of, resolve
from exportpipe.validate.samples import Sample
from exportpipe.validate.values import generate

_DATA_SUFFIXES = (".safetensors", ".npz", ".pt", ".pth")


class Inputs:
    def __init__(self, entry: Entry, seed: int) -> None:
        self.entry, self.method, self.seed = entry, entry.method, seed
        self.contract = MethodContract([input_contract(path, leaf) for path, leaf in entry.leaves], [])
        self.stored: dict[Sample, list[torch.Tensor]] = {}

    def make(self, sample: Sample) -> list[torch.Tensor]:
        """`data:N` is the Nth real example. `like_data` is real examples, cut or repeated to the sample's sizes."""
        if sample.draw < 0:
            return [tensor.clone() for tensor in self.stored[sample]]
        if sample.values.startswith("data:"):
            return [tensor.clone() for tensor in self.data[int(sample.values.removeprefix("data:"))][1]]
        identity = (self.seed, sample.method, sorted(sample.dims.items()), sample.values, sample.draw)
        torch.default_generator.manual_seed(seed := zlib.crc32(repr(identity).encode()))
        flat = [generate(flat_name(path), leaf, sample.dims, sample.values) for path, leaf in self.entry.leaves]
        if sample.values == "like_data":
            real = self.data[seed % len(self.data)][1]
            is_free = [
                not declared.int and not any(e.names for e in declared.ends) for declared in self.contract.inputs
            ]
            return [
                _fitted(a, b.shape) if free and a.numel() else b for a, b, free in zip(real, flat, is_free, strict=True)
            ]
        if (source := self.method.samples) is None:
            return flat
        with blamed("samples", f"`{source.text}` failed at {describe(sample.dims)}", source.location, dims=sample.dims):
            flat = self._flattened(_call_with_sizes(resolve(source), sample, seed), flat)
            made = self._dims_of(flat)
            if wrong := [dim for dim, size in self._dims_of_sample(sample).items() if made[dim] != size]:
                raise ContractError(f"it returned inputs with {wrong[0]} {made[wrong[0]]}")
        return flat

    @cached_property
    def data(self) -> list[tuple[Sizes, list[torch.Tensor]]]:
        examples = []
        for source in self.method.data:
            with blamed("samples", f"cannot use the data in `{source.text}`", source.location):
                if not (found := [self._flattened(example, None) for example in _read_examples(source)]):
                    raise ValueError("it holds no example")
                examples += [(self._dims_of(flat), flat) for flat in found]
        return examples

    def stored_as(self, sample: Sample, flat: list[torch.Tensor]) -> Sample:
        """A sample of that kind, whose inputs are these from now on."""
        flat = self._flattened(dict(zip([declared.name for declared in self.contract.inputs], flat, strict=True)), None)
        self.stored[sample := replace(sample, dims=self._dims_of(flat), draw=-1 - len(self.stored))] = flat
        return sample

    def _dims_of_sample(self, sample: Sample) -> Sizes:
        sizes = [[size.evaluate(sample.dims) for size in declared.sizes] for declared in self.contract.inputs]
        return self.contract.dims_of(self.method.domain, sizes)

    def _dims_of(self, flat: list[torch.Tensor]) -> Sizes:
        pairs = list(zip(self.contract.inputs, flat, strict=True))
        dims = self.contract.dims_of(self.method.domain, [[int(t)] if d.int else t.shape for d, t in pairs])
        return {dim: dims[dim] for dim in self.method.domain.names}

    def _flattened(self, given: Any, generated: list[torch.Tensor] | None) -> list[torch.Tensor]:
        """`given` maps input names to values, or lists them in order. What it leaves out stays as generated."""
        names = list(dict.fromkeys(str(path[0]) for path, _ in self.entry.leaves))
        if not isinstance(given, Mapping):
            values = given if isinstance(given, tuple | list) else [given]
            given = dict(
                zip(self.entry.inputs if len(values) == len(self.entry.inputs) else names, values, strict=True)
            )
        if unknown := given.keys() - {*self.entry.inputs, *(declared.name for declared in self.contract.inputs)}:
            raise ContractError(f"`{min(unknown)}` is no input; the inputs are {', '.join(names)}")
        flat = []
        for index, declared in enumerate(self.contract.inputs):
            if generated and declared.path[0] not in given and declared.name not in given:
                flat.append(generated[index])
            else:
                flat.append(as_flat_tensor(given, declared, getattr(torch, declared.dtype)).cpu())
        return flat


def _call_with_sizes(function: Any, sample: Sample, seed: int) -> Any:
    """It takes the dims as keywords or as one dict, and `values` if it wants to know which variant is asked for."""
    random.seed(seed)
    numpy.random.seed(seed)
    parameters = parameters_of(function)
    extra = {"values": sample.values} if "values" in parameters and "values" not in sample.dims else {}
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function(**sample.dims, **extra)
    first = next(iter(parameters.values()), None)
    if first and first.name not in (*sample.dims, *extra) and first.default is first.empty:
        return function(dict(sample.dims), **extra)
    return function(**{dim: size for dim, size in sample.dims.items() if dim in parameters}, **extra)


def _read_examples(source: Reference) -> Iterator[Any]:
    text = with_environment(source.text)
    if ":" in os.path.basename(text):
        yield from resolve(source)()
        return
    path = source.folder / text
    files = (
        [path] if path.exists() else [source.folder / name for name in sorted(glob.glob(text, root_dir=source.folder))]
    )
    for file in sorted(p for p in Path(path).iterdir() if p.suffix in _DATA_SUFFIXES) if path.is_dir() else files:
        content = read_tensors(file)
        yield from content if isinstance(content, list) else [content]


def _fitted(tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor.clone()
