"""Loads a saved program onto the GPU."""

from pathlib import Path

import torch
import torch_tensorrt
from torch.export import ExportedProgram

from exportpipe._upstream.tensorrt import raise_load_error


def gpu() -> torch.device:
    return torch_tensorrt.Device(gpu_id=torch.cuda.current_device()).to(torch.device)  # type: ignore[no-any-return]


def load(path: Path) -> ExportedProgram:
    try:
        return torch_tensorrt.load(str(path))  # type: ignore[no-any-return]
    except ValueError:
        # It reports every failure as a bad path, even an engine built for another GPU.
        raise_load_error(path)
        raise
