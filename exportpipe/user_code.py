"""Imports what a config names, always from source, and blames errors on the user's own line."""

import importlib
import importlib.util
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from exportpipe.config.interpolation import with_environment
from exportpipe.config.spec import Reference
from exportpipe.locations import error_location, is_user_file
from exportpipe.problems import Problem, ProblemError, near_miss, summary


def compile_user_files_from_source() -> None:
    """After an edit that keeps size and mtime, Python would load the old bytecode."""
    cached = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if not is_user_file(self.path):
            return cached(self, fullname)
        return self.source_to_code(self.get_data(self.path), self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


@contextmanager
def blamed(code: str, doing: str, fallback: str | None = None, **details: Any) -> Iterator[None]:
    """Turn whatever user code raises, `sys.exit` included, into a problem at its line."""
    try:
        yield
    except ProblemError:
        raise
    except (Exception, SystemExit) as error:
        problem = Problem(code, f"{doing}: {summary(error)}", error_location(error) or fallback, **details)
        raise ProblemError(problem) from error


def resolve(reference: Reference) -> Any:
    with blamed("model-load", f"cannot import `{reference.text}`", reference.location):
        source, _, attribute = with_environment(reference.text).rpartition(":")
        if source.endswith(".py"):
            module = _import_file((reference.folder / source).resolve())
        else:
            sys.path.append(str(reference.folder))
            module = importlib.import_module(source)
    return member(module, attribute, reference.location)


def member(owner: Any, path: str, location: str) -> Any:
    def step(value: Any, attribute: str) -> Any:
        with blamed("model-load", f"cannot get `{path}`", location):
            if hasattr(value, attribute):
                return getattr(value, attribute)
        hint = near_miss(attribute, [name for name in dir(value) if not name.startswith("_")])
        owner_name = getattr(value, "__name__", type(value).__name__)
        raise ProblemError(Problem("model-load", f"{owner_name} has no `{attribute}`{hint[:300]}", location))

    return reduce(step, path.split("."), owner)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name something that is imported for type checkers alone."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _import_file(path: Path) -> ModuleType:
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(folder) for folder in dict.fromkeys((root, path.parent)) if str(folder) not in sys.path]
    # Under its natural name if it can have it, so that a neighbour that imports it gets the same classes.
    natural = ".".join(parts)
    if all(part.isidentifier() for part in parts) and _origin(natural) == str(path):
        return importlib.import_module(natural)
    private = "exportpipe_user" + "".join(c if c.isalnum() else "_" for c in str(path))
    if private not in sys.modules:
        spec = importlib.util.spec_from_file_location(private, path)
        assert spec and spec.loader
        sys.modules[private] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[private])
    return sys.modules[private]


def _origin(module: str) -> str | None:
    try:
        spec = importlib.util.find_spec(module)
    except ImportError, ValueError:
        return None
    return spec.origin if spec else None
