"""Runs many configs, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from exportpipe.config.spec import Spec
from exportpipe.pipeline.config_run import Progress, chosen_targets, run_config
from exportpipe.pipeline.output import locked
from exportpipe.pipeline.results import Options
from exportpipe.pipeline.slots import Slots, usable_cores
from exportpipe.problems import ConfigError, Issue, near_miss
from exportpipe.report.model import Report
from exportpipe.report.writing import write_index


def select(specs: Sequence[Spec], options: Options, shard: tuple[int, int] | None) -> list[Spec]:
    """The configs that have a chosen target. Shards deal them out in turn, by name, counting from 1."""
    known = {name for spec in specs for name in spec.targets}
    if unknown := [name for name in options.targets if name not in known]:
        raise ConfigError(
            *(Issue("--target", 0, "", f"no target `{name}`{near_miss(name, known)}") for name in unknown)
        )
    chosen = [spec for spec in specs if chosen_targets(spec, options)]
    if shard is None:
        return chosen
    if not 1 <= shard[0] <= shard[1]:
        raise ConfigError(Issue("--shard", 0, "", f"{shard[0]}/{shard[1]} is no shard; they count from 1/N to N/N"))
    return sorted(chosen, key=lambda spec: spec.name)[shard[0] - 1 :: shard[1]]


def run_specs(
    specs: Sequence[Spec],
    options: Options,
    ray: str | None = None,
    progress: Progress = lambda *_: None,
    on_report: Callable[[Report], None] = lambda _: None,
) -> list[Report]:
    options = replace(options, out=options.out.absolute(), cache_dir=options.cache_folder.absolute())
    slots = Slots(options.jobs or usable_cores())
    run_one, width = run_config, slots.count + (slots.count > 1)
    if ray is not None:
        from exportpipe.pipeline.cluster import connect

        run_one, width = connect(ray), len(specs)

    def run(spec: Spec) -> Report:
        on_report(report := run_one(spec, options, slots, progress))
        return report

    pool = ThreadPoolExecutor(max(width, 1))
    try:
        reports = list(pool.map(run, specs))
    except BaseException:
        from exportpipe.pipeline.workers import stop_server

        slots.abandon()
        stop_server()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if len(reports) > 1 and not options.replay:
        with locked(options.out):
            write_index(reports, options.out)
    return reports
