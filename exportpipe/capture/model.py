"""Builds the user's model and loads its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Model, Reference
from exportpipe.problems import Problem, ProblemError
from exportpipe.user_code import blamed, resolve

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")


def build_model(spec: Model) -> torch.nn.Module:
    factory, location = resolve(spec.entrypoint), spec.entrypoint.location
    with blamed("model-load", "the model could not be built", location):
        args, kwargs = with_environment(spec.args), with_environment(spec.kwargs)
        torch.manual_seed(spec.seed)
        model = factory(*args, **kwargs)
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"the entrypoint returned a {type(model).__name__}, not a torch.nn.Module")
        if spec.weights:
            _load_weights(model, spec.weights)
        model.eval()
        return model.to(with_environment(spec.device))


def read_tensors(path: Path) -> Any:
    """Never unpickles anything but tensors and plain containers."""
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    if path.suffix == ".npz":
        import numpy

        return {name: torch.from_numpy(array) for name, array in numpy.load(path, allow_pickle=False).items()}
    return torch.load(path, map_location="cpu", weights_only=True)


def _load_weights(model: torch.nn.Module, weights: Reference) -> None:
    advice = "save `model.state_dict()` with safetensors or torch.save; pickled objects are never loaded"
    with blamed("weights", f"cannot read `{weights.text}`", weights.location, suggestion=advice):
        given = read_tensors(weights.folder / with_environment(weights.text))
        given = dict(next((given[key] for key in _CHECKPOINT_KEYS if isinstance(given.get(key), Mapping)), given))
    wanted = model.state_dict(keep_vars=True)
    # A file holds a tied weight once, under any of its names.
    covered = {id(wanted[key]) for key in given if key in wanted}
    faults = {
        "missing from the file": [key for key in wanted if id(wanted[key]) not in covered],
        "not in the model": [key for key in given if key not in wanted],
        "of another shape": [
            f"{key} ({list(given[key].shape)} in the file, {list(tensor.shape)} in the model)"
            for key, tensor in wanted.items()
            if isinstance(given.get(key), torch.Tensor) and given[key].shape != tensor.shape
        ],
    }
    if listed := "; ".join(f"{kind}: {_some(keys)}" for kind, keys in faults.items() if keys):
        raise ProblemError(Problem("weights", f"`{weights.text}` does not fit the model. {listed}", weights.location))
    model.load_state_dict(given, strict=False)


def _some(keys: list[str]) -> str:
    return ", ".join(map(str, keys[:20])) + f" and {len(keys) - 20} more" * (len(keys) > 20)
