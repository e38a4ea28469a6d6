"""Rewrites the generated tables in the manual, from the schema and the catalog of repairs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exportpipe.config.repairs import CATALOG
from exportpipe.config.schema import config_schema, definition
from exportpipe.plugins import BUILT_IN

DOCS = Path(__file__).parent


def key_table(title: str, properties: dict[str, Any]) -> Iterator[str]:
    yield from (f"### {title}", "", "| key | default | meaning |", "|---|---|---|")
    for key, rule in properties.items():
        choices = next((option["enum"] for option in rule.get("anyOf", ()) if "enum" in option), None)
        meaning = rule["description"] + (f" One of {', '.join(f'`{c}`' for c in choices)}." if choices else "")
        default = f"`{str(rule['default']).lower()}`" if "default" in rule else ""
        yield f"| `{key}` | {default} | {meaning} |"
    yield ""


def config_keys() -> Iterator[str]:
    top, common = config_schema()["properties"], definition("pt2")["properties"]
    yield from key_table("Top level", top)
    yield from key_table("`model`", top["model"]["properties"])
    for title, name in (("A dim", "dim"), ("An input", "input"), ("A check", "check"), ("A method", "method")):
        yield from key_table(title, definition(name)["properties"])
    yield from key_table("`validation`", top["validation"]["properties"])
    yield from key_table("`budgets`", definition("budgets")["properties"])
    yield from key_table("Every target", common)
    for backend in BUILT_IN:
        if own := {key: rule for key, rule in definition(backend)["properties"].items() if key not in common}:
            yield from key_table(f"A target of type `{backend}`", own)


def repair_table() -> Iterator[str]:
    yield from ("| name | applies to | what it does |", "|---|---|---|")
    yield from (f"| `{name}` | {entry.applies_to} | {entry.description} |" for name, entry in CATALOG.items())
    yield ""


def pages() -> Iterator[tuple[Path, str]]:
    for name, lines in (("config.md", config_keys()), ("repairs.md", repair_table())):
        before, _, after = re.split(r"(?s)(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text())
        yield DOCS / name, before + "\n".join(["", *lines, ""]) + after


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
