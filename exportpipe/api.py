"""The commands, for Python callers. They print nothing, and import no torch into the caller's process."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from exportpipe.config.loading import Paths, load_specs
from exportpipe.problems import ConfigError, Issue

if TYPE_CHECKING:
    from exportpipe.report.model import Report


def check(paths: Paths, *, overrides: Sequence[str] = ()) -> list[Issue]:
    """Every fault in these configs or folders of configs. An empty list means that all are sound."""
    try:
        load_specs(paths, overrides)
    except ConfigError as error:
        return list(error.issues)
    return []


def run(
    paths: Paths,
    out: str | os.PathLike[str] = "build",
    *,
    targets: Sequence[str] = (),
    overrides: Sequence[str] = (),
    jobs: int | None = None,
    force: bool = False,
    bench: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    timeout: float = 3600,
    shard: tuple[int, int] | None = None,
    ray: str | None = None,
) -> list[Report]:
    """Build and validate, as `exportpipe run` does. Returns one report per config; a bad config raises ConfigError."""
    cache = None if cache_dir is None else Path(cache_dir)
    return _run(
        paths,
        overrides,
        shard,
        ray,
        out,
        targets,
        jobs=jobs,
        force=force,
        bench=bench,
        cache_dir=cache,
        timeout=timeout,
    )


def verify(
    paths: Paths,
    out: str | os.PathLike[str] = "build",
    *,
    targets: Sequence[str] = (),
    overrides: Sequence[str] = (),
    bench: bool = False,
) -> list[Report]:
    """Validate the artifacts that an earlier run left in `out`, on this machine."""
    return _run(paths, overrides, None, None, out, targets, bench=bench, verify=True)


def _run(
    paths: Paths,
    overrides: Sequence[str],
    shard: tuple[int, int] | None,
    ray: str | None,
    out: str | os.PathLike[str],
    targets: Sequence[str],
    **settings: Any,
) -> list[Report]:
    from exportpipe.pipeline.results import Options
    from exportpipe.pipeline.running import run_specs, select

    options = Options(Path(out), (targets,) if isinstance(targets, str) else tuple(targets), **settings)
    return run_specs(select(load_specs(paths, overrides), options, shard), options, ray)
