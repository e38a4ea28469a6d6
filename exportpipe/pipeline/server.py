"""The loop that every worker runs: do a job, fork a worker that starts from this one's state, or reap one."""

import gc
import os
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from exportpipe.problems import Problem, ProblemError, unexpected


def main(channel: int, lifeline: int, scratch: str) -> NoReturn:
    _die_with_the_parent(channel, lifeline, scratch)
    # Collecting garbage is a fifth of the time spent on imports and tracing, and workers are short-lived.
    gc.disable()
    from exportpipe._upstream.startup import fork_unless_told_otherwise, import_torch

    fork_unless_told_otherwise()
    import_torch()
    from exportpipe._upstream.versions import unsupported

    if problem := unsupported("torch", "exportpipe.pipeline.jobs"):
        _serve(Connection(channel), _Refusal(problem))
    from exportpipe.pipeline.jobs import Jobs

    _serve(Connection(channel), Jobs())


class _Refusal:
    """Answers every job with one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __getattr__(self, job: str) -> Any:
        return lambda *_: ProblemError(self.problem)


def _die_with_the_parent(channel: int, lifeline: int, scratch: str) -> None:
    """However the parent ends, its end of the lifeline closes. A watchdog then ends every worker."""
    group = os.getpgrp()
    if os.fork():
        os.close(lifeline)
        return
    os.close(channel)
    os.setpgid(0, 0)
    os.read(lifeline, 1)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _serve(connection: Connection, jobs: Any) -> NoReturn:
    while True:
        try:
            request, *arguments = connection.recv()
        except EOFError, OSError:
            os._exit(0)
        if request == "fork":
            with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
                (channel,) = socket.recv_fds(carrier, 1, 1)[1]
            if pid := os.fork():
                os.close(channel)
                connection.send(pid)
            else:
                connection.close()
                os.set_inheritable(channel, False)
                connection = Connection(channel)
                _log_to(*arguments)
        elif request == "reap":
            connection.send(os.waitstatus_to_exitcode(os.waitpid(arguments[0], 0)[1]))
        else:
            connection.send(_outcome(getattr(jobs, request), arguments))


def _log_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)


def _outcome(job: Any, arguments: list[Any]) -> Any:
    try:
        return job(*arguments)
    except BaseException as error:
        with suppress(OSError, ValueError):
            traceback.print_exc()
        return error if isinstance(error, ProblemError) else ProblemError(unexpected(error))
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
