"""Writes a report in all its formats."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from exportpipe.files import write_atomically
from exportpipe.report.model import Report


def write_reports(report: Report, earlier: Report | None = None) -> None:
    """Targets of an `earlier` report that this one lacks are kept."""
    report = replace(report, targets=earlier.targets | report.targets) if earlier else report
    write_atomically(report.folder / "report.json", json.dumps(report.as_data(), indent=1).encode())


def write_index(reports: Sequence[Report], folder: Path) -> None:
    pass
