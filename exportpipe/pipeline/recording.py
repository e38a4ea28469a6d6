"""Records, in a worker, everything outside the config that the model's code depends on."""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from exportpipe._upstream.names import TORCHSCRIPT_LOADER
from exportpipe.locations import current_location, is_standard_library, is_user_file
from exportpipe.pipeline.dependencies import Observed, observe

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")


class Recorder:
    def __init__(self, scratch: str) -> None:
        self.observed: Observed = {}
        self.ignored: tuple[str, ...] = (*_SYSTEM, scratch, os.path.join(tempfile.gettempdir(), "torchinductor_"))
        self.written: set[str] = set()
        self.library_paths = set(sys.path)
        self.is_busy = False
        # While lowering, compilers and converters read much that is their own.
        self.by_user_only = False

    def start(self) -> None:
        sys.addaudithook(self._on_event)
        # Python raises no audit event for these.
        os.stat = self._noting("path", os.stat)
        paths: Any = os.path
        paths.join = self._noting_results(paths.join)
        pure_path: Any = PurePath
        pure_path.__str__ = self._noting("path", pure_path.__str__)
        environment: Any = type(os.environ)
        environment.__getitem__ = self._noting("env", environment.__getitem__, position=1)
        for name in ("safetensors", "safetensors.torch"):
            module: Any = importlib.import_module(name)
            module.safe_open = self._noting("file", module.safe_open, by_anyone=True)

    def note_paths_in(self, value: Any) -> None:
        """An argument that names a file may be read by native code, which we cannot see."""
        if isinstance(value, str) and len(value) < 4096 and "\0" not in value and os.path.exists(value):
            self.note("file" if os.path.isfile(value) else "folder", value)
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self.note_paths_in(item)

    def note(self, kind: str, subject: Any) -> None:
        if self.is_busy or not isinstance(subject, str | bytes | os.PathLike):
            return
        if self.by_user_only and current_location() is None:
            return
        self.is_busy = True
        try:
            subject = os.fsdecode(subject) if kind == "env" else os.path.abspath(os.fsdecode(subject))
            # A file that the user's code looks at or names may be read by native code, which we cannot see.
            kind = ("file" if os.path.isfile(subject) else "exists") if kind == "path" else kind
            is_ours = subject.startswith(self.ignored) or subject in self.written or subject.endswith((".pyc", ".lock"))
            if (kind, subject) not in self.observed and (kind == "env" or (is_user_file(subject) and not is_ours)):
                self.observed[kind, subject] = observe(kind, subject)
        finally:
            self.is_busy = False

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            if args[2] & (os.O_WRONLY | os.O_CREAT):
                self.written.add(os.path.abspath(os.fsdecode(args[0])))
            elif _caller() is not None or str(args[0]).endswith(".py"):
                self.note("file", args[0])
        elif event == "exec" and isinstance(args[0], CodeType) and is_user_file(args[0].co_filename):
            self._note_files_named_in(args[0])
        elif event == "tempfile.mkdtemp":
            self.ignored += (os.path.abspath(os.fsdecode(args[0])),)
        elif event in ("os.listdir", "os.scandir") and _caller() is not None:
            self.note("folder", args[0] or ".")
        elif event in ("sqlite3.connect", "ctypes.dlopen") and args[0] and os.path.isfile(args[0]):
            self.note("file", args[0])
        elif event == "import" and "." not in args[0]:
            # A new neighbour with this name would take the module's place.
            for folder in set(sys.path) - self.library_paths:
                self.note("exists", os.path.join(folder, f"{args[0]}.py"))

    def _note_files_named_in(self, code: CodeType) -> None:
        names = {text for text in _texts(code) if 0 < len(text) < 256 and text.isprintable()}
        folders = [".", os.path.dirname(code.co_filename)]
        folders += filter(os.path.isdir, [os.path.join(folder, name) for folder in folders for name in names])
        for path in filter(os.path.isfile, {os.path.join(folder, name) for folder in folders for name in names}):
            self.note("file", path)

    def _noting(self, kind: str, function: Callable[..., Any], position: int = 0, by_anyone: bool = False) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            if not self.is_busy and (by_anyone or _reads_for_the_user(_caller() or "<")):
                self.note(kind, args[position] if len(args) > position else next(iter(kwargs.values()), None))
            return function(*args, **kwargs)

        return noted

    def _noting_results(self, function: Callable[..., Any]) -> Any:
        def noted(*args: Any) -> Any:
            path = function(*args)
            if is_user_file(sys._getframe(1).f_code.co_filename):  # noqa: SLF001
                self.note("path", path)
            return path

        return noted


def _reads_for_the_user(file: str) -> bool:
    """TorchScript's loader looks whether the file exists, and then leaves it to native code."""
    return is_user_file(file) or file == TORCHSCRIPT_LOADER


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.co_consts if isinstance(value, CodeType) else value if isinstance(value, tuple) else ():
        yield from _texts(inner)


def _caller() -> str | None:
    """The file that called into the standard library, or None if that was the import system."""
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
    while frame and is_standard_library(frame.f_code.co_filename):
        if any(part in frame.f_code.co_filename for part in ("importlib._", "importlib/metadata", "zipimport")):
            return None
        frame = frame.f_back
    return frame.f_code.co_filename if frame else None
