"""From paths to Specs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from exportpipe.config.dims import read_domain, read_sizes
from exportpipe.config.document import Key, walk
from exportpipe.config.interpolation import interpolate
from exportpipe.config.layering import layered
from exportpipe.config.methods import read_methods
from exportpipe.config.reading import Reading
from exportpipe.config.repairs import CATALOG
from exportpipe.config.schema import definition, faults
from exportpipe.config.spec import Method, Model, Spec, Validation
from exportpipe.config.targets import read_targets
from exportpipe.plugins import installed
from exportpipe.problems import ConfigError, Issue, near_miss, shown
from exportpipe.shapes.domain import Domain

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load_specs(paths: Paths, overrides: Sequence[str] = ()) -> list[Spec]:
    """Every config at or under the paths. Raises ConfigError with the faults of them all."""
    files, issues = _find_configs([Path(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)])
    specs: dict[str, Spec] = {}
    for file in files:
        try:
            spec = load_spec(file, overrides)
        except ConfigError as error:
            issues += error.issues
            continue
        if (other := specs.setdefault(spec.name.casefold(), spec)) is not spec:
            message = f"the same name, `{spec.name}`, as {shown(other.path)}; set `name` in one of them"
            issues.append(Issue(shown(file), 1, "name", message))
    if issues:
        raise ConfigError(*dict.fromkeys(issues))
    return list(specs.values())


def load_spec(path: Path, overrides: Sequence[str] = ()) -> Spec:
    document = layered(path, overrides)
    interpolate(document)
    reading = Reading(document)
    for key, message in faults(document.data):
        reading.fault(key, message)
    for key, value in walk(document.data):
        if isinstance(value, str) and "${" in value and key[0] in ("dims", "name", "validation", "backends", "budgets"):
            reading.fault(key, "an escaped interpolation has no meaning here")
    name = reading.get(("name",), path.stem)
    for _, message in faults(name, definition("file_name")):
        reading.fault(("name",), f"the file's stem {message}; set `name`")
    domain = read_domain(reading)
    methods = read_methods(reading, domain)
    targets = read_targets(reading, methods)
    validation = _read_validation(reading, domain, methods)
    entrypoint = reading.reference(("model", "entrypoint"))
    weights = reading.reference(("model", "weights"), is_code=False)
    rewrites = tuple(filter(None, map(reading.reference, reading.children(("rewrites",)))))
    disabled = _read_disabled(reading, has_own_rewrites=bool(rewrites))
    if entrypoint is None and not reading.issues:
        reading.fault(("model", "entrypoint"), "is required")
    if reading.issues or entrypoint is None:
        raise ConfigError(*sorted(reading.issues))
    model = Model(
        entrypoint,
        reading.get(("model", "args"), []),
        reading.get(("model", "kwargs"), {}),
        weights,
        int(reading.get(("model", "seed"), 0)),
        reading.get(("model", "device"), "cpu"),
    )
    path = path.absolute()
    return Spec(
        name, path, model, domain, methods, targets, validation, disabled, rewrites, (*overrides,), document.data
    )


def _find_configs(paths: list[Path]) -> tuple[list[Path], list[Issue]]:
    files, issues = [], []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        found = []
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            found += [Path(folder, n) for n in names if n.endswith((".yaml", ".yml")) and not n.startswith(("_", "."))]
        if not found:
            issues.append(Issue(shown(path), 0, "", "the folder holds no .yaml or .yml config"))
        files += sorted(found)
    return list({os.path.abspath(file): file for file in files}.values()), issues


def _read_validation(reading: Reading, domain: Domain, methods: dict[str, Method]) -> Validation:
    def call(key: Key) -> tuple[str, dict[str, int]]:
        method = reading.get((*key, "method"), "forward")
        if method not in methods and reading.is_sound(("methods",)):
            reading.fault((*key, "method"), f"unknown method `{method}`{near_miss(method, methods)}")
        return method, read_sizes(reading, (*key, "dims"), domain)

    return Validation(
        tuple(read_sizes(reading, key, domain) for key in reading.children(("validation", "shapes"))),
        tuple(tuple(map(call, reading.children(key))) for key in reading.children(("validation", "sequences"))),
        int(reading.get(("validation", "seed"), 0)),
        tuple(map(reading.get, reading.children(("validation", "unordered")))),
        reading.reference(("validation", "compare")),
    )


def _read_disabled(reading: Reading, has_own_rewrites: bool) -> tuple[str, ...]:
    keys = reading.children(("repairs",))
    for key in keys:
        if key[-1] not in CATALOG and not has_own_rewrites and not installed("rewrites"):
            reading.fault(key, f"unknown repair{near_miss(key[-1], CATALOG)}")
    return tuple(sorted(str(key[-1]) for key in keys if reading.get(key) is False))
