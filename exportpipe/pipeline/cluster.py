"""Joins a running Ray cluster. It never starts one."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from exportpipe.problems import ConfigError, Issue, summary
from exportpipe.report.model import Report

_SECONDS_TO_ANSWER = 5
_SECONDS_TO_JOIN = 30
_ADVICE = "give the address that `ray start --head` printed, on a machine that is one of the cluster's nodes"

_joined: str | None = None


def connect(address: str) -> Callable[..., Report]:
    """Returns `run_config`, with the targets run on the cluster."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise _refusal('Ray is not installed; in the exportpipe checkout, run: pip install ".[ray]"') from None
    from exportpipe.pipeline.cluster_run import run_targets
    from exportpipe.pipeline.cluster_tasks import Cluster
    from exportpipe.pipeline.config_run import run_config

    # Ray would look this up itself, and start a cluster if it read `local`.
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if not ray.is_initialized():
        _join(address)
    elif address not in ("auto", _joined, ray.get_runtime_context().gcs_address):
        raise _refusal("this process has already joined another cluster; call `ray.shutdown()` first")
    cluster = Cluster()
    if cluster.most_cores(gpus=0) is None:
        raise _refusal(f"no node of the cluster at {address} offers a CPU; add one with `ray start --address`")
    return partial(run_config, elsewhere=partial(run_targets, cluster))


def _join(address: str) -> None:
    global _joined
    import ray

    if address != "auto":
        _require_an_answer(address)
    outcome: Future[object] = Future()

    def join() -> None:
        try:
            outcome.set_result(ray.init(address, logging_level="ERROR", log_to_driver=False))
        except Exception as error:
            outcome.set_exception(error)

    # Ray retries for many minutes, and cannot be told to give up.
    threading.Thread(target=join, daemon=True).start()
    try:
        outcome.result(_SECONDS_TO_JOIN)
    except Exception as error:
        cause = summary(error) if outcome.done() else f"no Ray cluster answered in {_SECONDS_TO_JOIN} s"
        raise _refusal(f"cannot join {address}: {cause}; {_ADVICE}") from None
    _joined = address
    # Ray's native code has taken the signal for a stack dump. Only the main thread can take it back.
    with suppress(ValueError, TypeError):
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _require_an_answer(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()
    except ValueError:
        raise _refusal(f"`{address}` is not HOST:PORT, ray://HOST:PORT or auto; {_ADVICE}") from None
    except OSError as error:
        raise _refusal(f"{address} does not answer ({error.strerror or error}); {_ADVICE}") from None


def _refusal(message: str) -> ConfigError:
    return ConfigError(Issue("--ray", 0, "", message))
