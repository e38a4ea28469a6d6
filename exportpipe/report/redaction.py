"""Keeps values from `${oc.env:...}` out of everything that we write."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

# Shorter values are no secrets, and would match inside ordinary words and numbers.
_SHORTEST = 4


def redactor(environment: Mapping[str, str | None]) -> Callable[[Any], Any]:
    """A function that puts `${oc.env:NAME}` for each value, in text or in the values of plain data."""
    spellings = {
        spelling: f"${{oc.env:{name}}}"
        for name, value in environment.items()
        if value and len(value) >= _SHORTEST
        for spelling in (value, " ".join(value.split()), repr(value)[1:-1], quote(value, errors="replace"))
        if spelling
    }
    pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))

    def redact(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda match: spellings[match[0]], value)
        if isinstance(value, dict):
            return {key: redact(item) for key, item in value.items()}
        return [redact(item) for item in value] if isinstance(value, list) else value

    return redact if spellings else lambda value: value
