"""The entry point, and the one place where errors become exit codes."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from exportpipe.cli.arguments import parser
from exportpipe.cli.terminal import printable
from exportpipe.problems import ConfigError


def main() -> NoReturn:
    # Imports make many objects and no garbage, and are most of a short command's time.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, _interrupt)
    status = execute(sys.argv[1:])
    # Threads may still be waiting on workers that are gone, and unloading modules takes time for nothing.
    os._exit(status)


def execute(argv: Sequence[str]) -> int:
    arguments = parser().parse_args(argv)
    try:
        status: int = import_module(f"exportpipe.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
    except ConfigError as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print("interrupted", file=sys.stderr)
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"exportpipe: {printable(str(error))}", file=sys.stderr)
        return 1
    return status


def _interrupt(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(number)
