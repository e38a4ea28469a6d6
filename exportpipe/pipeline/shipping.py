"""Finds the user's files that a config needs on another machine."""

import glob
import os
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exportpipe.config.document import walk
from exportpipe.config.interpolation import environment_read_by, with_environment
from exportpipe.config.spec import Reference, Spec, references_in
from exportpipe.pipeline.results import Options
from exportpipe.problems import ConfigError, Issue, in_bytes, shown
from exportpipe.report.redaction import redactor

LIMIT_VARIABLE = "EXPORTPIPE_SHIP_LIMIT_MB"
MOST_FILES = 20_000
_DEFAULT_LIMIT_MB = 2000
_PASSED_OVER = ("__pycache__", "node_modules", "CVS", "_darcs")
# What a virtual environment, a conda environment, a cache and an earlier run's output hold.
_SIGNS = (("pyvenv.cfg",), ("conda-meta",), ("CACHEDIR.TAG",), ("report.json", "logs"))


@dataclass
class Shipment:
    """All paths are absolute, and lead through no link. `files` maps each to its permissions."""

    files: dict[Path, int] = field(default_factory=dict)
    folders: set[Path] = field(default_factory=set)
    links: dict[Path, Path] = field(default_factory=dict)


def shipment_for(spec: Spec, options: Options) -> Shipment:
    packer = _Packer(spec, options)
    for folder in (Path.cwd(), *(reference.folder for reference in references_in(spec))):
        packer.reach(folder)
    for path in (spec.path.parent, *_named_by(spec), *filter(None, [options.replay])):
        packer.add(path)
    return packer.shipment


def resolved(value: Any) -> Any:
    """None if the environment lacks a variable. The job reports that, at the config's line."""
    from omegaconf.errors import OmegaConfBaseException

    try:
        return with_environment(value)
    except OmegaConfBaseException:
        return None


def _named_by(spec: Spec) -> Iterator[Path]:
    for reference in references_in(spec):
        if not isinstance(text := resolved(reference.text), str):
            continue
        if ":" in os.path.basename(text) and reference is not spec.model.weights:
            yield from _code(reference, text.rpartition(":")[0])
        else:
            yield from (reference.folder / name for name in (text, *glob.glob(text, root_dir=reference.folder)))
    # The model opens these itself, so an absolute one cannot be led to a copy. A bare word is seldom meant as a folder.
    for _, value in walk(resolved([spec.model.args, spec.model.kwargs])):
        if isinstance(value, str) and not os.path.isabs(value) and (os.path.isfile(value) or "/" in value):
            yield from [Path.cwd() / value] * os.path.exists(value)


def _code(reference: Reference, source: str) -> Iterator[Path]:
    """The code, with the neighbours that it can import."""
    if source.endswith(".py"):
        yield (file := reference.folder / source)
        folder = Path(os.path.realpath(file)).parent
        while (folder / "__init__.py").exists() and (folder.parent / "__init__.py").exists():
            folder = folder.parent
        yield from [folder] * file.exists()
    elif top := source.partition(".")[0]:
        for folder in (Path.cwd(), reference.folder):
            yield folder if (folder / f"{top}.py").exists() else folder / top


class _Packer:
    def __init__(self, spec: Spec, options: Options) -> None:
        self.spec, self.shipment, self.limit = spec, Shipment(), _limit()
        self.ours = {options.out.resolve(), options.cache_folder.resolve()}
        self.listed: set[Path] = set()
        self.sizes: Counter[Path] = Counter()
        self.total = 0

    def reach(self, path: Path) -> Path:
        """Notes the folders and links on the way, which `..` and imports depend on. Returns the real path."""
        current = Path(path.anchor)
        for part in path.parts[1:]:
            current = current.parent if part == ".." else current / part
            if os.path.islink(current):
                self.shipment.links[current] = Path(os.path.realpath(current))
                current = self.shipment.links[current]
                self.shipment.folders.add(current.parent)
            if os.path.isdir(current):
                self.shipment.folders.add(current)
        return current

    def add(self, path: Path) -> None:
        if not os.access(path, os.R_OK):
            return
        status = (path := self.reach(path)).stat()
        if stat.S_ISDIR(status.st_mode) and path not in self.listed:
            self.listed.add(path)
            for entry in sorted(path.iterdir()):
                if not self._is_passed_over(entry):
                    self.add(entry)
        elif stat.S_ISREG(status.st_mode) and path not in self.shipment.files:
            self.shipment.files[path] = status.st_mode & 0o777 | stat.S_IRUSR
            self.sizes[path] = status.st_size
            self.total += status.st_size
            self._require_room(path)

    def _is_passed_over(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _PASSED_OVER or Path(os.path.realpath(path)) in self.ours:
            return True
        return any(all(os.path.exists(path / name) for name in signs) for signs in _SIGNS)

    def _require_room(self, last: Path) -> None:
        if self.total > self.limit:
            largest = ", ".join(f"{shown(path)} ({in_bytes(size)})" for path, size in self.sizes.most_common(3))
            fault = f"more than {in_bytes(self.limit)}, with {largest}; raise {LIMIT_VARIABLE}, or"
        elif len(self.sizes) > MOST_FILES:
            fault = f"more than {MOST_FILES} files, with those in {shown(last.parent)};"
        else:
            return
        message = f"--ray would ship {fault} move what is not needed out of the config's and the model's folders"
        raise ConfigError(Issue(shown(self.spec.path), 0, "", redactor(environment_read_by(self.spec.data))(message)))


def _limit() -> int:
    if not (text := os.environ.get(LIMIT_VARIABLE, str(_DEFAULT_LIMIT_MB))).isdecimal():
        raise ConfigError(Issue(LIMIT_VARIABLE, 0, "", f"`{text}` is not a whole number of megabytes"))
    return int(text) * 10**6
