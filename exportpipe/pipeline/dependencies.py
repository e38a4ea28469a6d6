"""What a result depends on besides the config, and whether that still is as it was."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from exportpipe.files import write_atomically

# (kind, subject) to what was seen of it. The kinds are file, folder, exists and env.
type Observed = dict[tuple[str, str], str]

_HASH_ALWAYS_BELOW = 1 << 22
_SETTLED_NS = 2_000_000_000


def observe(kind: str, subject: str) -> str:
    """For a file, a stamp that any write changes: unlike mtime, ctime cannot be set back."""
    try:
        if kind == "file":
            status = os.stat(subject)
            return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if kind == "exists":
            return str(os.path.exists(subject))
        seen = sorted({*os.listdir(subject)} - {"__pycache__"}) if kind == "folder" else os.environ.get(subject)
        return digest_of([subject if kind == "env" else "", seen])
    except OSError, ValueError:
        return "missing"


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, default=repr).encode()).hexdigest()


class Digests:
    """Hashes files by content, and remembers the hashes of large ones for as long as their stamps hold."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def current(self, kind: str, subject: str) -> str:
        return self.of_file(Path(subject)) if kind == "file" else observe(kind, subject)

    def of_file(self, path: Path) -> str:
        try:
            status, memo = path.stat(), self.folder / digest_of(observe("file", str(path)))
            is_large = status.st_size >= _HASH_ALWAYS_BELOW
            if is_large and memo.exists() and len(known := memo.read_text()) == 64:
                return known
            # A write within the clock's resolution of the last could leave the stamp unchanged.
            is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError, ValueError:
            return "missing"
        if is_large and is_settled:
            with suppress(OSError):
                write_atomically(memo, digest.encode())
        return digest
