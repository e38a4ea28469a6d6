"""`exportpipe run`."""

import time
from argparse import Namespace
from collections import Counter
from typing import Any

from exportpipe.cli.progress import Display
from exportpipe.cli.summary import summary_lines
from exportpipe.config.loading import load_specs
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.running import run_specs, select
from exportpipe.problems import ConfigError, Issue, shown
from exportpipe.report.model import Report


def main(arguments: Namespace) -> int:
    if arguments.replay and not arguments.replay.is_file():
        raise ConfigError(Issue("--replay", 0, "", f"no file {arguments.replay}"))
    replay = arguments.replay and arguments.replay.absolute()
    settings = {"force": arguments.force, "cache_dir": arguments.cache_dir, "replay": replay}
    return run_and_print(arguments, arguments.shard, arguments.ray, **settings)


def run_and_print(arguments: Namespace, shard: tuple[int, int] | None, ray: str | None, **settings: Any) -> int:
    started = time.monotonic()
    targets, timeout = tuple(arguments.target), arguments.timeout
    options = Options(arguments.out, targets, arguments.jobs, bench=arguments.bench, timeout=timeout, **settings)
    specs = select(load_specs(arguments.paths, arguments.set), options, shard)
    with Display(arguments.quiet, arguments.verbose) as display:

        def show(report: Report) -> None:
            display.print(summary_lines(report, arguments.quiet, arguments.verbose))

        reports = run_specs(specs, options, ray, display.update, show)
    counts = Counter(target.status for report in reports for target in report.targets.values())
    if not arguments.quiet:
        totals = ", ".join(f"{count} {status}" for status, count in counts.items()) or "nothing to do"
        page = options.out / "index.html" if len(reports) != 1 else reports[0].folder / "report.html"
        print(
            f"{totals} in {time.monotonic() - started:.1f} s"
            + f". Report: {shown(page)}" * (page.exists() and not options.replay)
        )
    return int("failed" in counts if options.replay else not all(report.passed for report in reports))
