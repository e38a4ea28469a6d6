"""Runs a job as a Ray task: on a node that suits it, and again if its worker is lost."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from exportpipe.pipeline.cluster_job import Job, Reply
from exportpipe.pipeline.dependencies import observe
from exportpipe.problems import ConfigError, Issue, Problem, ProblemError, summary, unexpected
from exportpipe.version import VERSION

ATTEMPTS = 3
_POLL_SECONDS = 1


class Cluster:
    def __init__(self) -> None:
        # With Ray's own retries, a task would wait for ever for a kind of node that is gone.
        self._task = ray.remote(max_retries=0)(_entry_point())
        self._uploaded: dict[tuple[Path, str], Any] = {}
        self._uploading = threading.Lock()

    def most_cores(self, gpus: int) -> int | None:
        """Of the live nodes with that many GPUs. None if there is no such node."""
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        suitable = [offer for offer in offers if (offer.get("GPU", 0) >= gpus if gpus else offer.get("CPU"))]
        return max((int(offer.get("CPU", 0)) for offer in suitable), default=None)

    def upload(self, files: Iterable[Path]) -> dict[Path, Any]:
        """Configs often share a folder, so each file is sent once."""
        contents = {}
        with self._uploading:
            for path in files:
                if (key := (path, observe("file", str(path)))) not in self._uploaded:
                    self._uploaded[key] = ray.put(path.read_bytes())
                contents[path] = self._uploaded[key]
        return contents

    def run(
        self,
        job: Job,
        contents: dict[Path, Any],
        cores: int,
        gpus: int,
        on_retry: Callable[[], None],
        is_abandoned: Callable[[], bool],
    ) -> Reply:
        cause = "no node that can run it is left"
        for attempt in range(ATTEMPTS):
            if is_abandoned() or (most := self.most_cores(gpus)) is None:
                break
            if attempt:
                on_retry()
            cores = min(cores, most)
            task = self._task.options(name=f"exportpipe {job.spec.name}", num_cpus=cores, num_gpus=gpus)
            # Not through `runtime_env`, which Ray writes to its logs: the job holds environment values.
            pending = task.remote(VERSION, _lent_paths(), pickle.dumps(job), contents, max(cores, 1))
            try:
                if self._finishes(pending, cores, gpus, is_abandoned):
                    return _as_reply(ray.get(pending))
            except RayTaskError as error:
                raise ProblemError(unexpected(error.cause)) from None
            except RayError as error:
                cause = summary(error)
        advice = "see the node's Ray logs; if it ran out of memory, give each node fewer CPUs in `ray start`"
        raise ProblemError(Problem("worker-crashed", f"the Ray worker was lost for good: {cause}", suggestion=advice))

    def _finishes(self, pending: Any, cores: int, gpus: int, is_abandoned: Callable[[], bool]) -> bool:
        while not ray.wait([pending], timeout=_POLL_SECONDS, fetch_local=False)[0]:
            if is_abandoned() or (most := self.most_cores(gpus)) is None or most < cores:
                ray.cancel(pending, force=True)
                return False
        return True


def _as_reply(answer: Reply | str) -> Reply:
    if isinstance(answer, str):
        raise ConfigError(Issue("--ray", 0, "", answer))
    return answer


def _lent_paths() -> list[str]:
    """What Ray adds to its workers' `sys.path`. Through it, a node with our disk would read files in place."""
    script_folder = os.path.dirname(os.path.realpath(sys.argv[0]))
    return [os.getcwd(), *[script_folder] * (script_folder in sys.path)]


def _entry_point() -> Callable[..., Any]:
    """A nested function travels as code, so this one also runs where exportpipe is missing or different."""

    def exportpipe_job(version: str, lent: list[str], job: bytes, contents: dict[Path, Any], cores: int) -> Any:
        if "exportpipe" not in sys.modules:
            for folder in set(lent) & set(sys.path):
                sys.path.remove(folder)
        try:
            from exportpipe.version import VERSION as found
        except ImportError:
            found = "not installed"
        if found != version:
            node = ray.util.get_node_ip_address()
            return f"exportpipe is {found} on node {node}, and {version} here; install the same version on every node"
        from exportpipe.pipeline.cluster_job import run_job

        return run_job(pickle.loads(job), lambda path: ray.get(contents[path]), cores)

    return exportpipe_job
