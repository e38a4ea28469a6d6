"""`report.html` and `index.html`: single files that need no script and no network."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from exportpipe.report import charts, wording
from exportpipe.report.model import Report
from exportpipe.report.tables import tables


def report_page(report: Report, stamp: str) -> str:
    figures = {method: list(charts.figures(report, method)) for method in report.methods}
    return (
        _environment()
        .get_template("report.html.j2")
        .render(report=report, figures=figures, tables=tables(report), stamp=stamp)
    )


def index_page(reports: Sequence[Report], stamp: str) -> str:
    return _environment().get_template("index.html.j2").render(reports=reports, stamp=stamp)


@cache
def _environment() -> Environment:
    loader = PackageLoader("exportpipe.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"wording": wording}
    return environment
