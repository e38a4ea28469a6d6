"""Content-addressed results. Every write is atomic, so checkouts and concurrent runs can share one folder.

entries/<key>/<dependencies>   a result, with the digests of what it depends on and of its files
blobs/<sha256>                 the files
digests/                       remembered hashes of large files
"""

import dataclasses
import hashlib
import io
import os
import pickle
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from exportpipe.files import PARTIAL, copy_atomically, write_atomically
from exportpipe.pipeline.dependencies import Digests, Observed, digest_of, observe

_MOST_VARIANTS_TRIED = 16
_OURS = re.compile(rf"[0-9a-f]{{64}}|\.[0-9a-f]{{16}}{PARTIAL}")


class Hit(NamedTuple):
    """`files` maps each name to its digest."""

    value: Any
    files: dict[str, str]
    dependencies: Observed


class Cache:
    """`base` is the config's folder: files near it are remembered by relative path."""

    def __init__(self, folder: Path, base: Path) -> None:
        self.folder, self.base = folder, base
        self.digests = Digests(folder / "digests")

    def blob(self, digest: str) -> Path:
        return self.folder / "blobs" / digest

    def get(self, key: str) -> Hit | None:
        current: dict[tuple[str, str], str] = {}

        def holds(kind: str, subject: str, digest: str) -> bool:
            if (kind, subject) not in current:
                current[kind, subject] = self.digests.current(
                    kind, subject if kind == "env" else str(self.base / subject)
                )
            return current[kind, subject] == digest

        for path, hit in self._entries(self.folder / "entries" / key):
            is_current = all(holds(*dependency, digest) for dependency, digest in hit.dependencies.items())
            if is_current and all(self.digests.of_file(self.blob(digest)) == digest for digest in hit.files.values()):
                with suppress(OSError):
                    path.touch()
                return hit
        return None

    def copy_out(self, hit: Hit, folder: Path) -> None:
        copy_atomically({folder / Path(name).name: self.blob(digest) for name, digest in hit.files.items()})

    def settled(self, observed: Observed) -> Observed | None:
        """The digests of what a worker saw, or None if any of it has changed since."""
        digests = {}
        for (kind, subject), seen in observed.items():
            digest = self.digests.current(kind, subject) if kind == "file" else seen
            if kind != "env" and observe(kind, subject) != seen:
                return None
            near = kind != "env" and len(Path(os.path.commonpath([self.base, subject])).parts) > 2
            digests[kind, os.path.relpath(subject, self.base) if near else subject] = digest
        return digests

    def put(self, key: str, hit: Hit, sources: Mapping[str, Path]) -> None:
        """A cache that cannot be written costs time later, but must not cost this run."""
        with suppress(OSError):
            blobs = {self.blob(digest): sources[name] for name, digest in hit.files.items()}
            copy_atomically({blob: source for blob, source in blobs.items() if self.digests.of_file(blob) != blob.name})
            content = pickle.dumps(tuple(hit))
            name = digest_of(sorted(hit.dependencies.items()))
            write_atomically(self.folder / "entries" / key / name, _checksum(content) + content)

    def forget(self, key: str) -> None:
        for path, _ in list(self._entries(self.folder / "entries" / key)):
            path.unlink(missing_ok=True)

    def prune(self, unused_for: float, most_bytes: int | None) -> int:
        """Drops entries not used for that many seconds, then the oldest until the rest fit. Returns bytes freed."""
        entries = [entry for key in self.folder.glob("entries/*") for entry in self._entries(key, limit=None)]
        kept: set[Path] = set()
        for path, hit in sorted(entries, key=lambda entry: -_used_at(entry[0])):
            files = kept | {path, *(self.blob(digest) for digest in hit.files.values())}
            fits = most_bytes is None or sum(file.stat().st_size for file in files if file.exists()) <= most_bytes
            if fits and time.time() - _used_at(path) < unused_for:
                kept = files
        freed = 0
        for pattern in ("entries/*/*", "blobs/*", "digests/*"):
            for path in (path for path in self.folder.glob(pattern) if _OURS.fullmatch(path.name) and path not in kept):
                with suppress(OSError):
                    size = path.stat().st_size
                    path.unlink()
                    freed += size
                    path.parent.rmdir()
        return freed

    def _entries(self, folder: Path, limit: int | None = _MOST_VARIANTS_TRIED) -> Iterator[tuple[Path, Hit]]:
        for path in sorted(folder.glob("[0-9a-f]*"), key=_used_at, reverse=True)[:limit]:
            with suppress(OSError, pickle.UnpicklingError, AttributeError, ImportError):
                content = path.read_bytes()
                if _checksum(content[32:]) == content[:32]:
                    yield path, Hit(*_OurDataOnly(io.BytesIO(content[32:])).load())


class _OurDataOnly(pickle.Unpickler):
    """A shared folder must not be a way to run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("exportpipe.") and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and dataclasses.is_dataclass(found):
                return found
        if (module, name) == ("builtins", "range"):
            return range
        raise pickle.UnpicklingError(f"{module}.{name} is not cached data")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _used_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
