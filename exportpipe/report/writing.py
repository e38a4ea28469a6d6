"""Writes a report in all its formats."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from exportpipe.files import write_atomically
from exportpipe.report.junit import junit
from exportpipe.report.markdown import markdown
from exportpipe.report.model import Report


def write_reports(report: Report, earlier: Report | None = None) -> None:
    """Targets of an `earlier` report that this one lacks are kept."""
    report = replace(report, targets=earlier.targets | report.targets) if earlier else report
    try:
        _write(report.folder / "report.json", json.dumps(report.as_data(), indent=1))
        _write(report.folder / "report.md", markdown(report))
        _write(report.folder / "junit.xml", junit(report))
        if not _is_current(page := report.folder / "report.html", stamp := _stamp([report])):
            from exportpipe.report.html import report_page

            _write(page, report_page(report, stamp))
    except OSError:
        # On a full disk, an earlier run's report must not stand for this one.
        for name in ("report.json", "report.md", "junit.xml", "report.html"):
            with suppress(OSError):
                (report.folder / name).unlink()
        raise


def write_index(reports: Sequence[Report], folder: Path) -> None:
    if not _is_current(page := folder / "index.html", stamp := _stamp(reports)):
        from exportpipe.report.html import index_page

        _write(page, index_page(reports, stamp))


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode(errors="backslashreplace"))


def _stamp(reports: Sequence[Report]) -> str:
    """Of all that a page shows. Drawing it again would take most of a run in which nothing changed."""
    shown = [
        replace(
            r,
            seconds=0,
            targets={n: replace(t, cached=False, reused_build=False, log=None) for n, t in r.targets.items()},
        )
        for r in reports
    ]
    return hashlib.sha256(json.dumps([report.as_data() for report in shown], sort_keys=True).encode()).hexdigest()


def _is_current(page: Path, stamp: str) -> bool:
    with suppress(OSError):
        return page.read_bytes().endswith(f"<!-- {stamp} -->".encode())
    return False
