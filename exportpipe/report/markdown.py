"""`report.md`, for a pull request or a job summary."""

import re

from exportpipe.report.model import Report
from exportpipe.report.wording import dim_text, facts, problem_lines, repair_names

_MARKS = {"passed": "✅", "failed": "❌", "skipped": "⏭️", "unverified": "❔"}


def markdown(report: Report) -> str:
    ranges = [*(f"{name} {dim_text(dim)}" for name, dim in report.dims.items()), *report.relations]
    lines = [f"## {_MARKS[report.status]} {_text(report.name)}: {report.status}", ""]
    lines += [f"Declared range: {_text('; '.join(ranges) or 'one fixed shape')}", ""]
    lines += ["| target | status | result | repairs |", "|---|---|---|---|"]
    for name, target in report.targets.items():
        cells = [name, target.status + " (optional)" * target.optional, "; ".join(facts(target)), repair_names(target)]
        lines.append(f"| {' | '.join(map(_text, cells))} |")
    for name, target in report.targets.items():
        if told := [line for problem in target.problems for line in problem_lines(problem, report)] + target.notes:
            lines += ["", f"### {_text(name)}: {target.status}", "", _block("\n".join(told))]
    if report.checks:
        lines += ["", "Assumed, and tested on every sample:", ""]
        lines += [f"- {_text(check['on'] + ': ' + ', '.join(check['require']))}" for check in report.checks]
    return "\n".join([*lines, "", _block(report.command), ""])


def _text(text: str) -> str:
    """As character references, which no Markdown parser reads as markup."""
    return re.sub(r"[\\`*\[\]<>&|#!~@$\x00-\x1f]|(?<!\w)_|_(?!\w)|:(?=//)", lambda match: f"&#{ord(match[0])};", text)


def _block(text: str) -> str:
    """With a fence longer than any in the text, so that nothing in it is markup."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}text\n{text}\n{fence}"
