"""The rows of the page's tables. What several targets have in common is shown once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from exportpipe.problems import in_bytes
from exportpipe.report.model import Report, TargetReport
from exportpipe.shapes.expr import describe

type Row = tuple[Any, ...]


class Table(NamedTuple):
    heading: str
    columns: list[str]
    rows: list[Row]
    is_folded: bool = False


def tables(report: Report) -> list[Table]:
    def shared(rows_of: Callable[[TargetReport], Iterable[Row]]) -> list[Row]:
        owners: dict[Row, dict[str, None]] = defaultdict(dict)
        for name, target in report.targets.items():
            for row in rows_of(target):
                owners[row][name] = None
        return [(*row, ", ".join(names)) for row, names in owners.items()]

    def repairs(optimization: bool) -> list[Row]:
        return shared(
            lambda t: (
                (r["name"], r["location"], r.get("source")) for r in t.repairs if r["optimization"] is optimization
            )
        )

    built = [(name, target) for name, target in report.targets.items() if target.size_bytes]
    checks = [(check["on"], ", ".join(check["require"]), check["location"]) for check in report.checks]
    return [
        Table(
            "Artifacts",
            ["target", "files", "size", "planned memory", "max error"],
            [_artifact(*pair) for pair in built],
        ),
        Table("Latency", ["method", "shape", "artifact", "eager", "speed-up", "target"], shared(_latency)),
        Table("Repairs", ["repair", "at", "line", "targets"], repairs(False)),
        Table("Checks: assumptions, tested on every sample but not proved", ["on", "requires", "declared at"], checks),
        Table("Data-dependent sizes seen", ["size", "at", "from", "to", "targets"], shared(_data_sizes)),
        Table("Guards", ["guard", "at", "outcome", "fails at", "targets"], shared(_guards)),
        Table("Just outside the contract", ["method", "input", "the stock runtime", "targets"], shared(_probes)),
        Table("Optimisations", ["optimisation", "at", "line", "targets"], repairs(True), is_folded=True),
        Table("Backend details", ["detail", "value", "targets"], shared(_details), is_folded=True),
    ]


def _artifact(name: str, target: TargetReport) -> Row:
    memory, error = max(target.planned_memory.values(), default=0), target.max_abs_error()
    files = ", ".join(target.files) or "not kept"
    return (
        name,
        files,
        in_bytes(target.size_bytes or 0),
        in_bytes(memory) if memory else "",
        "" if error is None else f"{error:.2g}",
    )


def _latency(target: TargetReport) -> Iterable[Row]:
    for row in target.latency:
        times = (f"{row[key]:.3g} ms" for key in ("artifact_ms", "eager_ms"))
        yield row["method"], describe(row["dims"]) + " (opt)" * row["opt"], *times, f"{row['speedup']:.2f}x"


def _data_sizes(target: TargetReport) -> Iterable[Row]:
    return (
        (f"{size['size']} of {size['op']}", size["location"], size["min"], size["max"]) for size in target.data_sizes
    )


def _guards(target: TargetReport) -> Iterable[Row]:
    for guard in (guard for coverage in target.coverage.values() for guard in coverage["guards"]):
        yield guard["condition"], guard["location"], guard["outcome"], guard["witness"] and describe(guard["witness"])


def _probes(target: TargetReport) -> Iterable[Row]:
    return ((probe["method"], probe["input"], probe["runtime"]) for probe in target.outside_contract)


def _details(target: TargetReport) -> Iterable[Row]:
    return ((key.replace("_", " "), json.dumps(value)) for key, value in target.details.items())
