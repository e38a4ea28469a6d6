"""Text for a terminal or a pipe."""

import os
import re
import sys

_COLOURS = {"passed": 32, "failed": 31, "skipped": 33, "unverified": 33}


def printable(text: str) -> str:
    """A model's error message must not be able to move the cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def is_interactive() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def status_word(status: str) -> str:
    word = status.upper() if status == "failed" else status
    return f"\x1b[1;{_COLOURS[status]}m{word}\x1b[0m" if is_interactive() and not os.environ.get("NO_COLOR") else word
