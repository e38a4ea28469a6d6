"""A draft as commented YAML. Imports no torch."""

import sys
from collections.abc import Iterator
from typing import Any

import yaml

from exportpipe.drafting.draft import Draft, Entry

_HEADER = """\
# Written by `exportpipe init`. Review each line marked "guess": the artifact serves these ranges and no others.
version: 1"""


def render(draft: Draft, model: dict[str, Any], method: str, backends: list[str]) -> str:
    return "\n".join(_lines(draft, model, method, backends)) + "\n"


def _lines(draft: Draft, model: dict[str, Any], method: str, backends: list[str]) -> Iterator[str]:
    yield _HEADER
    yield from _section("model", {key: Entry(value) for key, value in model.items() if value})
    yield from _section("dims", draft.dims)
    yield from _section("relations", draft.relations)
    own = [*_section("inputs", draft.inputs), *_section("checks", draft.checks)]
    if method == "forward":
        yield from own
    else:
        yield from ("methods:", f"  {method.rpartition('.')[2]}:", f"    call: {_flow(method)}")
        yield from (f"    {line}" for line in own)
    yield from _section("backends", {name: Entry({}) for name in backends})


def _section(title: str, entries: dict[str, Entry] | list[Entry]) -> Iterator[str]:
    if entries:
        yield f"{title}:"
    pairs = (
        [(f"{_flow(k)}:", e) for k, e in entries.items()] if isinstance(entries, dict) else [("-", e) for e in entries]
    )
    for lead, entry in pairs:
        yield from (f"  # {note}" for note in entry.notes if note)
        yield f"  {lead} {_flow(entry.value)}"


def _flow(value: Any) -> str:
    return yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, width=sys.maxsize, allow_unicode=True
    ).strip()[1:-1]
