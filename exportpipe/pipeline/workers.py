"""The parent's handles on worker processes."""

import atexit
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from exportpipe.problems import Problem, ProblemError

if TYPE_CHECKING:
    from exportpipe.pipeline.jobs import Jobs


class WorkerDiedError(ProblemError):
    """The process ended, or was ended, in the middle of a job."""


class Worker:
    """`jobs` runs any method of `Jobs` in the worker."""

    def __init__(self, connection: Connection, pid: int, parent: Worker | None, timeout: float | None) -> None:
        self.connection, self.pid, self.parent, self.timeout = connection, pid, parent, timeout
        self.lock = threading.RLock()
        self.jobs = cast("Jobs", _Remote(self))

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def fork(self, log: Path, timeout: float | None = None) -> Worker:
        """A worker that starts with this one's state, and shares its memory until either writes."""
        ours, theirs = socket.socketpair()
        with theirs:
            pid = self.request("fork", str(log), channel=theirs.fileno())
        return Worker(Connection(ours.detach()), pid, self, timeout or self.timeout)

    def request(self, *message: Any, channel: int | None = None) -> Any:
        with self.lock:
            try:
                self.connection.send(message)
                if channel is not None:
                    with socket.socket(fileno=os.dup(self.connection.fileno())) as carrier:
                        socket.send_fds(carrier, [b"."], [channel])
                if not self.connection.poll(self.timeout):
                    self.end()
                    text = f"the worker hung: `{message[0]}` timed out after {self.timeout:g} s"
                    raise WorkerDiedError(
                        Problem("timeout", text, suggestion="if it is merely slow, raise `--timeout`")
                    )
                result = self.connection.recv()
            except EOFError, OSError:
                raise WorkerDiedError(_cause_of_death(message[0], self.end())) from None
        if isinstance(result, ProblemError):
            raise result
        return result

    def end(self) -> int | None:
        """Returns how the process ended, where that is still known."""
        if self.connection.closed:
            return None
        self.connection.close()
        if self.parent is None or self.parent.connection.closed:
            return None
        # The id is still ours: a process keeps it until its parent reaps it.
        with suppress(ProcessLookupError, WorkerDiedError):
            os.kill(self.pid, signal.SIGKILL)
            return self.parent.request("reap", self.pid)  # type: ignore[no-any-return]
        return None


class _Remote:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def __getattr__(self, job: str) -> Any:
        return lambda *arguments: self._worker.request(job, *arguments)


class Server(Worker):
    """Imports the libraries once and forks all other workers. It never runs a model, or user code."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="exportpipe-"))
        self.surroundings = _surroundings()
        ours, theirs = socket.socketpair()
        watched, self.lifeline = os.pipe()
        command = [sys.executable, "-P", "-u", "-m", "exportpipe.pipeline.server", str(theirs.fileno()), str(watched)]
        with theirs, (self.scratch / "server.log").open("wb") as log:
            self.process = subprocess.Popen(
                [*command, self.scratch],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(theirs.fileno(), watched),
                start_new_session=True,
                # A fixed hash seed makes the order of sets, and so the artifacts' bytes, repeatable.
                env={"PYTHONHASHSEED": "0", **os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            )
        os.close(watched)
        super().__init__(Connection(ours.detach()), self.process.pid, None, None)

    def request(self, *message: Any, channel: int | None = None) -> Any:
        try:
            return super().request(*message, channel=channel)
        except WorkerDiedError as error:
            with suppress(OSError):
                if said := (self.scratch / "server.log").read_text(errors="replace").strip():
                    text = f"the libraries did not start: {said.splitlines()[-1]}"
                    raise WorkerDiedError(
                        Problem("worker-crashed", text, suggestion="run `exportpipe doctor`")
                    ) from error
            raise

    def fork_here(self, log: Path, timeout: float) -> Worker:
        """A worker in the caller's present folder and environment."""
        worker = self.fork(log, timeout)
        worker.jobs.enter(dict(os.environ), os.getcwd(), sys.path)
        return worker

    def stop(self) -> None:
        """Ends every worker at once."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.process.returncode = -signal.SIGKILL
            threading.Thread(target=os.waitpid, args=(self.pid, 0), daemon=True).start()
            os.close(self.lifeline)


_shared: Server | None = None
_starting = threading.Lock()


def shared_server() -> Server:
    """One server serves all runs of this process, so that only the first pays for the imports."""
    global _shared
    with _starting:
        if _shared is None or _shared.process.poll() is not None or _shared.surroundings != _surroundings():
            stop_server()
            _shared = Server()
        return _shared


@atexit.register
def stop_server() -> None:
    if _shared is not None:
        _shared.stop()


def _surroundings() -> Any:
    """What libraries read as they are imported. Each job is given the rest of the environment anew."""
    prefixes = ("PYTHON", "TORCH", "PYTORCH", "CUDA", "OMP_", "MKL_", "LD_", "TMPDIR")
    return os.getpid(), {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def _cause_of_death(job: str, status: int | None) -> Problem:
    if status == -signal.SIGKILL:
        text = f"the worker was killed (SIGKILL) during `{job}`, most likely for running out of memory"
        return Problem("out-of-memory", text, suggestion="lower the dims' `max`, or use fewer `--jobs`")
    how = "ended" if status is None else f"exited with status {status}"
    if status is not None and status < 0:
        how = f"crashed with {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return Problem("worker-crashed", f"the worker {how} during `{job}`")
