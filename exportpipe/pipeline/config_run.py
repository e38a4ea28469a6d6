"""Runs one config: takes what it can from the cache, builds the rest side by side, and writes the report."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from exportpipe.config.spec import Spec, Target
from exportpipe.locations import source_line
from exportpipe.pipeline.cache import Cache
from exportpipe.pipeline.keys import library_versions, verdict_key
from exportpipe.pipeline.output import OutputFolder, locked
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.slots import Slots
from exportpipe.problems import shown, unexpected
from exportpipe.report.model import Report, TargetReport
from exportpipe.report.writing import write_reports
from exportpipe.runtime.contract import domain_as_data

# Told the config, the target and what it is now doing.
type Progress = Callable[[str, str, str], None]


def chosen_targets(spec: Spec, options: Options) -> list[Target]:
    return [target for target in spec.targets.values() if not options.targets or target.name in options.targets]


def run_config(
    spec: Spec,
    options: Options,
    slots: Slots,
    progress: Progress,
    elsewhere: Callable[..., dict[str, TargetReport]] | None = None,
) -> Report:
    """`elsewhere` takes the place of `_run_targets`, and of the results that this machine has cached."""
    started, cache = time.monotonic(), Cache(options.cache_folder, spec.path.parent)
    output, targets = OutputFolder(spec, options, cache.digests), chosen_targets(spec, options)
    with locked(output.path, partial(progress, spec.name, targets[0].name, "waiting for another run")):
        output.clear_leftovers()
        results = {
            t.name: hit for t in targets if not elsewhere and (hit := _from_cache(spec, t, options, cache, output))
        }
        if pending := [target for target in targets if target.name not in results]:
            results |= (elsewhere or _run_targets)(spec, pending, options, slots, cache, output, progress)
        report = assemble(spec, {target.name: results[target.name] for target in targets}, output, started)
        # A replay, or a `verify` that found nothing, must not cost the record of the last build.
        found_nothing = options.verify and any(p.code == "no-artifact" for t in results.values() for p in t.problems)
        if not options.replay and not found_nothing and not slots.is_abandoned:
            write_reports(report, output.earlier if options.verify else None)
    return report


def assemble(spec: Spec, results: dict[str, TargetReport], output: OutputFolder, started: float) -> Report:
    for result in results.values():
        result.problems = [replace(p, source=source_line(p.location, spec.path.parent)) for p in result.problems]
        result.repairs = [r | {"source": source_line(r["location"], spec.path.parent)} for r in result.repairs]
        result.redact(output.redact)
    checks = [
        {"method": name, "on": str(check), "require": [*map(str, check.require)], "location": check.location}
        for name, method in spec.methods.items()
        for check in method.checks
    ]
    return Report(
        name=spec.name,
        targets=results,
        config=shown(spec.path),
        command=output.command(*(word for target in output.options.targets for word in ("--target", target))),
        versions=library_versions(),
        methods=list(spec.methods),
        checks=[check | {"kind": "assumption"} for check in checks],
        seconds=round(time.monotonic() - started, 2),
        folder=output.path,
        **domain_as_data(spec.domain),
    )


def _from_cache(
    spec: Spec, target: Target, options: Options, cache: Cache, output: OutputFolder
) -> TargetReport | None:
    if options.force or options.bench or options.verify or options.replay:
        return None
    if (hit := cache.get(verdict_key(spec, target))) is None:
        return None
    report, artifacts = hit.value
    with suppress(OSError):
        output.publish(report, artifacts, hit.files, {name: cache.blob(digest) for name, digest in hit.files.items()})
        return replace(report, cached=True, optional=target.optional)  # type: ignore[no-any-return]
    return None


def _run_targets(
    spec: Spec,
    targets: list[Target],
    options: Options,
    slots: Slots,
    cache: Cache,
    output: OutputFolder,
    progress: Progress,
) -> dict[str, TargetReport]:
    from exportpipe.pipeline.target_run import TargetRun
    from exportpipe.pipeline.workshop import Workshop

    def run(target: Target) -> TargetReport:
        say = partial(progress, spec.name, target.name)
        say("starting")
        try:
            report = TargetRun(workshop, target, cache, output, say).run()
        except OSError as error:
            report = TargetReport(target.type, "failed", optional=target.optional, problems=[unexpected(error)])
        if report.status == "failed" and options.force:
            cache.forget(verdict_key(spec, target))
        say(report.status)
        return report

    with closing(Workshop(spec, targets, options, slots)) as workshop, ThreadPoolExecutor(len(targets)) as pool:
        reports = dict(zip([target.name for target in targets], pool.map(run, targets), strict=True))
        with suppress(OSError):
            output.keep_logs({name: [workshop.logs / "_model.log", workshop.logs / f"{name}.log"] for name in reports})
            for name, report in reports.items():
                report.log = f"logs/{name}.log"
    return reports
