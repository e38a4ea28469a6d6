"""Turns one YAML file into PyTorch artifacts that are checked over their whole declared range."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from exportpipe.version import VERSION as __version__

if TYPE_CHECKING:
    from exportpipe.api import check, run, verify
    from exportpipe.plugins import BackendPlugin
    from exportpipe.problems import ConfigError
    from exportpipe.report.model import Report
    from exportpipe.rewrites.rewrite import rewrite
    from exportpipe.runtime.contract import ContractError
    from exportpipe.runtime.loader import load

__all__ = [
    "BackendPlugin",
    "ConfigError",
    "ContractError",
    "Report",
    "__version__",
    "check",
    "load",
    "rewrite",
    "run",
    "verify",
]

# Imported on first use, so that `check` does not pay for `run`, and neither for torch.
_HOMES = {
    **dict.fromkeys(("check", "run", "verify"), "api"),
    "BackendPlugin": "plugins",
    "ConfigError": "problems",
    "ContractError": "runtime.contract",
    "Report": "report.model",
    "load": "runtime.loader",
    "rewrite": "rewrites.rewrite",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'exportpipe' has no attribute {name!r}")
    return getattr(import_module(f"exportpipe.{_HOMES[name]}"), name)
