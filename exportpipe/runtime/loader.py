"""Loads an artifact behind its contract. Needs neither the config nor the model's code."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from exportpipe.backends.base import Runner, backend_class
from exportpipe.plugins import backend_names
from exportpipe.problems import near_miss
from exportpipe.runtime.arguments import as_flat_tensor, given_for
from exportpipe.runtime.contract import Contract, ContractError, MethodContract, next_name
from exportpipe.shapes.domain import Domain


class LoadedMethod:
    """Takes the config's input names as keywords, and returns the outputs by name."""

    def __init__(self, contract: MethodContract, domain: Domain, run: Runner, check_values: bool) -> None:
        self.contract, self._domain, self._run = contract, domain, run
        self._keywords = dict.fromkeys(str(declared.path[0]) for declared in contract.inputs)
        self._dtypes = [getattr(torch, declared.dtype) for declared in contract.inputs]
        self._check_values = check_values
        self._value_ranges = lru_cache(4096)(self._check_sizes)

    def __call__(self, *args: Any, **inputs: Any) -> dict[str, torch.Tensor]:
        if args or inputs.keys() != self._keywords.keys():
            inputs = self._by_keyword(args, inputs)
        flat, sizes = [], []
        for declared, dtype in zip(self.contract.inputs, self._dtypes, strict=True):
            flat.append(tensor := as_flat_tensor(inputs, declared, dtype))
            sizes.append((int(tensor),) if declared.int else tensor.shape)
        for index, low, high in self._value_ranges(tuple(sizes)):
            least, greatest = (end.item() for end in flat[index].aminmax())
            if not low <= least <= greatest <= high:
                name = self.contract.inputs[index].name
                raise ContractError(f"{name} has values from {least} to {greatest}, outside {low} to {high}")
        outputs = dict(zip(self.contract.outputs, self._run(flat), strict=True))
        if self.contract.written_inputs:
            self._write_back(inputs, flat, outputs)
        return outputs

    def _write_back(self, inputs: dict[str, Any], flat: list[torch.Tensor], outputs: dict[str, torch.Tensor]) -> None:
        """The runtime wrote to `flat`, which may be a copy in another layout, or gave the new value as an output."""
        for declared, tensor in zip(self.contract.inputs, flat, strict=True):
            if declared.name in self.contract.written_inputs:
                new = outputs.pop(next_name(declared.name), tensor)
                torch.as_tensor(given_for(inputs, declared)).detach().copy_(new)

    def _by_keyword(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        positional = dict(zip(self._keywords, args, strict=False))
        if len(args) > len(positional) or positional.keys() & inputs.keys():
            raise ContractError(f"too many inputs; the artifact takes {', '.join(self._keywords)}")
        for name in inputs.keys() - self._keywords.keys():
            fixed = "; it was fixed at export, so leave it out" * (name in self.contract.constants)
            raise ContractError(f"unknown input `{name}`{fixed or near_miss(name, self._keywords)}")
        return positional | inputs

    def _check_sizes(self, sizes: tuple[tuple[int, ...], ...]) -> list[tuple[int, Any, Any]]:
        """Raises ContractError for illegal sizes. Returns the value ranges to enforce at these."""
        dims, ranges = self.contract.dims_of(self._domain, sizes), []
        for index, declared in enumerate(self.contract.inputs):
            if declared.range and self._check_values and 0 not in sizes[index]:
                # Rounded as the values are, or 0.1 in float32 would exceed a bound of 0.1.
                low, high = torch.tensor(
                    [end.evaluate(dims) for end in declared.ends], dtype=self._dtypes[index]
                ).tolist()
                ranges.append((index, low, high))
        return ranges


class Artifact:
    """Call it to run `forward`, or its only method. Other methods are attributes, and are in `methods`."""

    def __init__(self, path: Path, check_values: bool) -> None:
        self.contract, self._path, self._check_values = _read_contract(path), path, check_values
        self.methods: dict[str, LoadedMethod] = {}
        self.reset()

    def reset(self) -> None:
        """Go back to the initial state."""
        contract = self.contract
        backend = backend_class(contract.backend)(contract.options)
        for name, run in backend.open(dict.fromkeys(contract.methods, self._path), None).items():
            self.methods[name] = LoadedMethod(contract.methods[name], contract.domain, run, self._check_values)
        self._default = self.methods.get("forward" if len(self.methods) > 1 else next(iter(self.methods)))

    def __call__(self, *args: Any, **inputs: Any) -> dict[str, torch.Tensor]:
        if self._default is None:
            raise TypeError(f"the artifact has several methods; call one of: {', '.join(self.methods)}")
        return self._default(*args, **inputs)

    def __getattr__(self, name: str) -> LoadedMethod:
        if name not in (methods := vars(self).get("methods", {})):
            raise AttributeError(f"the artifact has no method `{name}`{near_miss(name, methods)}")
        return methods[name]  # type: ignore[no-any-return]


def load(path: str | os.PathLike[str], check_values: bool = True) -> Artifact:
    """Load an artifact. Its calls raise ContractError for input outside the contract that it carries.

    `check_values=False` skips the pass over each input that has a declared `range`.
    """
    return Artifact(Path(path), check_values)


def _read_contract(path: Path) -> Contract:
    path.stat()
    for kind in backend_names():
        if (backend := backend_class(kind)).suffix != path.suffix:
            continue
        try:
            text = backend.read_contract(path)
        except Exception as error:
            raise ValueError(f"{path} is damaged, or is no {path.suffix} file: {error}") from error
        if text:
            return Contract.parse(text)
    raise ValueError(f"{path} carries no exportpipe contract; build it with `exportpipe run`")
