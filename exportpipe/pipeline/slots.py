"""Keeps the work that runs side by side within the machine's cores and memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """In a container, the control group's limit counts, not the host's memory."""
    import psutil

    available = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


class Slots:
    def __init__(self, count: int) -> None:
        self.count, self.taken, self.promised = count, 0, 0
        self.waiting_for_all = 0
        self.is_abandoned = False
        self.changed = threading.Condition()

    @contextmanager
    def one(self, memory: int = 0) -> Iterator[None]:
        """For a job that may grow by this many bytes. A job that is alone always runs."""
        with self.changed:
            self.changed.wait_for(lambda: not self.waiting_for_all and self._has_room(memory))
            self.taken, self.promised = self.taken + 1, self.promised + memory
        try:
            yield
        finally:
            self._release(1, memory)

    @contextmanager
    def all(self) -> Iterator[None]:
        """For timing, with nothing else running."""
        with self.changed:
            self.waiting_for_all += 1
            self.changed.wait_for(lambda: not self.taken)
            self.waiting_for_all, self.taken = self.waiting_for_all - 1, self.count
        try:
            yield
        finally:
            self._release(self.count, 0)

    def abandon(self) -> None:
        """The run was interrupted: what its threads still find must not be written down as a result."""
        self.is_abandoned = True

    def _has_room(self, memory: int) -> bool:
        return not self.taken or (self.taken < self.count and self.promised + memory < available_memory())

    def _release(self, slots: int, memory: int) -> None:
        with self.changed:
            self.taken, self.promised = self.taken - slots, self.promised - memory
            self.changed.notify_all()
