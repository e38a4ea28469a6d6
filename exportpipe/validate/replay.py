"""Saves a failing call's inputs, and reads them back for `run --replay`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from exportpipe.validate.inputs import Inputs
from exportpipe.validate.samples import Episode, Sample


def save_episode(episode: Episode, inputs: Mapping[str, Inputs], path: Path) -> None:
    """The last call's tensors have the inputs' names, so that the file also serves as `data`."""
    tensors = {}
    for step, sample in enumerate(episode):
        source = inputs[sample.method]
        for declared, tensor in zip(source.contract.inputs, source.make(sample), strict=True):
            tensors[_key(step, len(episode), declared.name)] = tensor.clone()
    save_file(tensors, path, {"calls": json.dumps([asdict(sample) for sample in episode])})


def load_episode(path: Path, inputs: Mapping[str, Inputs]) -> Episode:
    """Stores the saved inputs, and returns the calls that use them."""
    with safe_open(path, "pt") as file:
        calls = [Sample(**call) for call in json.loads(file.metadata()["calls"])]
    tensors, episode = load_file(path), []
    for step, sample in enumerate(calls):
        source = inputs[sample.method]
        flat = [tensors[_key(step, len(calls), declared.name)] for declared in source.contract.inputs]
        episode.append(source.stored_as(replace(sample, origin="replay"), flat))
    return tuple(episode)


def _key(step: int, steps: int, name: str) -> str:
    return name if step == steps - 1 else f"call {step}/{name}"
