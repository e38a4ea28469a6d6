"""Live progress: a table that updates on a terminal, and plain lines on standard error in a pipe."""

import sys
import threading
from typing import Any

from exportpipe.cli.terminal import is_interactive, printable

_FINAL = ("passed", "failed", "skipped", "unverified")


class Display:
    def __init__(self, quiet: bool, verbose: bool) -> None:
        self.quiet, self.verbose = quiet, verbose
        self.lock = threading.Lock()
        self.live: Any = None
        self.tasks: dict[str, Any] = {}

    def __enter__(self) -> Display:
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.quiet = True
            if self.live:
                self.live.stop()

    def update(self, config: str, target: str, stage: str) -> None:
        label = printable(f"{config} / {target}")
        with self.lock:
            if self.quiet:
                return
            if is_interactive():
                self._update_table(label, stage)
            elif stage not in _FINAL and (self.verbose or stage.startswith(("lowering", "waiting"))):
                print(f"{label}  {stage}", file=sys.stderr)

    def print(self, lines: list[str]) -> None:
        with self.lock:
            if self.live:
                self.live.stop()
            sys.stdout.write("".join(f"{line}\n" for line in lines))
            if self.live and self.tasks:
                self.live.start()

    def _update_table(self, label: str, stage: str) -> None:
        if self.live is None:
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
            self.live = Progress(*columns, transient=True, redirect_stdout=False, redirect_stderr=False)
        if label not in self.tasks:
            self.tasks[label] = self.live.add_task(label, total=None)
        self.live.update(self.tasks[label], description=f"{label}  {stage}")
        if stage in _FINAL:
            self.live.remove_task(self.tasks.pop(label))
        self.live.start()
