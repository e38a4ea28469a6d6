"""Finds the line of the model that is running, or that raised. Imports no torch."""

import linecache
import opcode
import os
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

from exportpipe.problems import shown

_OURS = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_PACKAGES = tuple(os.path.join(folder, "") for folder in (*site.getsitepackages(), site.getusersitepackages()))
_TOOLCHAIN: tuple[str, ...] = (
    "torch",
    "executorch",
    "torchao",
    "sympy",
    "onnxscript",
    "torch_tensorrt",
    "numpy",
    "omegaconf",
)
_TOOLCHAIN += ("onnx", "onnx_ir", "onnxruntime", "coremltools")
_STACK_LINE = re.compile(r'File "(.+)", line (\d+)')

_config_folder = Path.cwd()


def locate_from(folder: Path) -> None:
    """Locations in user code are relative to this folder, like the paths in its config."""
    global _config_folder
    _config_folder = folder


@cache
def _package_path(file: str) -> str | None:
    return next((file.removeprefix(folder) for folder in _PACKAGES if file.startswith(folder)), None)


def is_standard_library(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) and _package_path(file) is None


def is_user_file(file: str) -> bool:
    return not file.startswith((_OURS, _STANDARD, "<")) and _package_path(file) is None


@cache
def _is_model_library(file: str) -> bool:
    return not file.startswith(_OURS) and (_package_path(file) or "torch/").split(os.sep)[0] not in _TOOLCHAIN


def is_model_file(file: str) -> bool:
    """Whether the file is the user's, or a model library's such as transformers."""
    return is_user_file(file) or _is_model_library(file)


def is_model_code(frame: FrameType) -> bool:
    return is_model_file(frame.f_code.co_filename)


def current_location() -> str | None:
    return _best(traceback.walk_stack(sys._getframe()))  # noqa: SLF001


def location_of(frame: FrameType) -> str:
    return _location(frame.f_code.co_filename, frame.f_lineno)


def error_location(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError) and error.filename and is_user_file(error.filename):
        return _location(error.filename, error.lineno or 1)
    cause = error.__cause__ or error.__context__
    return _best(reversed(list(traceback.walk_tb(error.__traceback__)))) or (error_location(cause) if cause else None)


def as_stack_trace(location: str) -> str:
    file, _, line = location.rpartition(":")
    return f'File "{file}", line {line}, in forward\n'


def from_stack_trace(text: str | None) -> str | None:
    places = [f"{file}:{line}" for file, line in _STACK_LINE.findall(text or "") if not os.path.isabs(file)]
    return next((place for place in reversed(places) if not place.startswith("torch/")), None)


def source_line(location: str | None, folder: Path) -> str | None:
    file, _, line = (location or "").rpartition(":")
    if not file.endswith(".py") or not line.isdecimal():
        return None
    texts = (linecache.getline(os.path.join(base, file), int(line)) for base in (str(folder), *_PACKAGES))
    return next((text.strip() for text in texts if text), None)


def _best(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The innermost line of the user's own code, or else of a model library."""
    fallback = None
    for frame, line in frames:
        if is_user_file(file := frame.f_code.co_filename):
            return _location(file, line)
        if fallback is None and _is_model_library(file):
            fallback = _location(file, line)
    return fallback


def _location(file: str, line: int) -> str:
    return f"{_shown_file(file, _config_folder)}:{line}"


@cache
def _shown_file(file: str, folder: Path) -> str:
    return _package_path(file) or (os.path.relpath(file, folder) if os.path.isabs(file) else shown(file))


def raised_by_model(error: BaseException) -> bool:
    """Whether a `raise` or `assert` in the model's own code is the origin."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return is_model_code(frame) and frame.f_code.co_code[frame.f_lasti] == opcode.opmap["RAISE_VARARGS"]
