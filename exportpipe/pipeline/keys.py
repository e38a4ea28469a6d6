"""Cache keys: everything known before a run that its result depends on."""

import hashlib
import os
import platform
import sys
from functools import cache
from pathlib import Path

from exportpipe.config.interpolation import environment_read_by
from exportpipe.config.spec import Spec, Target, references_in
from exportpipe.pipeline.dependencies import digest_of
from exportpipe.plugins import BUILT_IN
from exportpipe.version import VERSION

_REPORTED_LIBRARIES = ("torch", "executorch", "torchao", "onnx", "onnxscript", "onnxruntime", "torch_tensorrt")
_LIBRARY_SETTINGS = ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "TORCH", "PYTORCH", "CXX", "CUDA_VISIBLE_DEVICES")


def build_key(spec: Spec, target: Target) -> str:
    """What an artifact's bytes and its audit depend on."""
    model = {key: value for key, value in spec.data.items() if key not in ("validation", "backends", "budgets")}
    folders = [os.path.relpath(reference.folder, spec.path.parent) for reference in references_in(spec)]
    # Relative paths in the model's code start from the current folder.
    folders.append(os.path.relpath(os.getcwd(), spec.path.parent))
    # Torch sets its compiler's cache folder by itself, in a caller that has loaded an artifact.
    names = [name for name in os.environ if name.startswith(_LIBRARY_SETTINGS) and name != "TORCHINDUCTOR_CACHE_DIR"]
    settings = [(name, os.environ[name]) for name in sorted(names)]
    # Compiled code is specific to the processor.
    machine = _processor() if target.type in ("aoti", "tensorrt") or target.type not in BUILT_IN else ""
    own = [target.name, target.type, target.options, target.optimize]
    return digest_of([spec.name, model, folders, environment_read_by(model), settings, machine, own, _installation()])


def verdict_key(spec: Spec, target: Target) -> str:
    """What the result of validating that artifact depends on."""
    judged_by = [spec.validation, target.rtol, target.atol, target.budgets]
    return digest_of([build_key(spec, target), judged_by, _processor()])


def library_versions() -> dict[str, str]:
    installed = dict(name.removesuffix(".dist-info").partition("-")[::2] for name in _distributions(tuple(sys.path)))
    own = {"exportpipe": VERSION, "python": platform.python_version()}
    return own | {name: installed[name] for name in _REPORTED_LIBRARIES if name in installed}


def _installation() -> list[object]:
    return [sys.version, _distributions(tuple(sys.path)), _own_code()]


def _distributions(path: tuple[str, ...]) -> list[str]:
    """The names of their metadata folders hold the versions; reading the metadata would take far longer."""
    folders = [folder for folder in path if os.path.isdir(folder)]
    return sorted({name for folder in folders for name in os.listdir(folder) if name.endswith(".dist-info")})


@cache
def _own_code() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _processor() -> list[str]:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().partition("\n\n")[0].splitlines() if described.exists() else []
    return [platform.machine(), sys.platform, *(line for line in lines if line.startswith(("flags", "Features")))]
