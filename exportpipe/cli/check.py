"""`exportpipe check`."""

import json
from argparse import Namespace
from dataclasses import asdict

from exportpipe.api import check
from exportpipe.config.loading import load_specs
from exportpipe.problems import Issue


def main(arguments: Namespace) -> int:
    if arguments.format == "text":
        count = len(load_specs(arguments.paths, arguments.set))
        print(f"{count} config{'s' * (count != 1)} ok\n" * (not arguments.quiet), end="")
        return 0
    issues = check(arguments.paths, overrides=arguments.set)
    if arguments.format == "json":
        print(json.dumps([asdict(issue) for issue in issues], indent=1))
    else:
        print("".join(map(_annotation, issues)), end="")
    return 2 if issues else 0


def _annotation(issue: Issue) -> str:
    def escaped(text: str, special: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%\r\n{special}" else c for c in text)

    message = ": ".join(filter(None, (issue.key, issue.message)))
    return f"::error file={escaped(issue.file, ':,')},line={max(issue.line, 1)},title=exportpipe::{escaped(message)}\n"
