"""Writes that leave either the old file or the new one, never a part."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

PARTIAL = ".exportpipe-partial"


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with _staged(path) as partial:
        partial.write_bytes(content)


def copy_atomically(sources: Mapping[Path, Path]) -> None:
    """Maps destinations to sources. No destination changes until all copies are whole."""
    with ExitStack() as stack:
        for destination, source in sources.items():
            shutil.copyfile(source, stack.enter_context(_staged(destination)))
