"""A report, as lines for the terminal."""

import json

from exportpipe.cli.terminal import printable, status_word
from exportpipe.problems import shown
from exportpipe.report.model import Report, TargetReport
from exportpipe.report.wording import facts, problem_lines


def summary_lines(report: Report, quiet: bool, verbose: bool) -> list[str]:
    lines, width = [], max(map(len, report.targets))
    told: dict[tuple[str, ...], str] = {}
    for name, target in report.targets.items():
        if quiet and target.is_acceptable:
            continue
        body = [line for p in target.problems for line in problem_lines(p, report)]
        if (
            body
            and (first := told.setdefault(tuple(line for line in body if not line.startswith("Replay")), name)) != name
        ):
            body = [f"the same as for {first}"]
        elif target.status == "failed" and target.log:
            body.append(f"Details: {shown(report.folder / target.log)}")
        if target.status == "skipped" or (target.problems[:1] and target.problems[0].code == "backend-unavailable"):
            body += [f"Planned {key}: {json.dumps(value)}" for key, value in target.details.items()]
        head, *rest = (
            (body if target.problems else ["; ".join(facts(target) + ["cached"] * target.cached)])
            + target.notes
            + _details(target) * verbose
        )
        lines.append(f"{printable(f'{report.name} / {name:{width}}')}  {status_word(target.status)}  {printable(head)}")
        lines += [f"  {printable(line)}" for line in rest]
    return lines


def _details(target: TargetReport) -> list[str]:
    lines = [f"file: {path}" for path in target.files]
    lines += [f"repair: {r['name']} at {r['location']}" for r in target.repairs if not r["optimization"]]
    for coverage in target.coverage.values():
        lines += [
            f"guard ({g['stage']}): {g['condition']} at {g['location']}: {g['outcome']}" for g in coverage["guards"]
        ]
    lines += [
        f"size seen: {s['size']} of {s['op']} at {s['location']}: {s['min']} to {s['max']}" for s in target.data_sizes
    ]
    return lines + [f"outside the contract: {probe['input']}: {probe['runtime']}" for probe in target.outside_contract]
