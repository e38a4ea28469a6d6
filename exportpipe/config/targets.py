"""Reads `backends`: each target, against the schema of its own backend."""

import re
from functools import cache
from typing import Any

from exportpipe.config.document import Key
from exportpipe.config.reading import Reading
from exportpipe.config.schema import definition, faults
from exportpipe.config.spec import Budgets, Method, Target
from exportpipe.plugins import BUILT_IN, backend_names, backend_plugin
from exportpipe.problems import near_miss, summary


def read_targets(reading: Reading, methods: dict[str, Method]) -> dict[str, Target]:
    keys = [key for key in reading.children(("backends",)) if isinstance(key[-1], str)]
    if not keys and reading.is_sound(("backends",)):
        reading.fault(("backends",), "names no target; add one, such as `pt2: {}`")
    targets: dict[str, Target] = {}
    for key in keys:
        if str(key[-1]).casefold() in map(str.casefold, targets):
            reading.fault(key, "differs from another target's name in case alone, so their files would collide")
        elif target := _read_target(reading, key):
            _check_combinations(reading, key, target, methods)
            targets[target.name] = target
    return targets


def _read_target(reading: Reading, key: Key) -> Target | None:
    given = reading.get(key, {})
    kind, kind_key = str(given.get("type", key[-1])), (*key, "type") if "type" in given else key
    if kind not in BUILT_IN and kind not in backend_names():
        advice = "; a target with a name of its own needs `type`" * ("type" not in given)
        reading.fault(kind_key, f"unknown backend `{kind}`{near_miss(kind, backend_names())}{advice}")
        return None
    try:
        schema = _schema_of(kind)
    except Exception as error:
        reading.fault(kind_key, f"the plug-in for `{kind}` does not load: {summary(error)}")
        return None
    for fault in list(faults(given, schema, key)):
        reading.fault(*fault)
    options = {name: reading.get((*key, name), default) for name, default in default_options(kind).items()}
    if kind in BUILT_IN and not options.get("quantize"):
        options.pop("min_sqnr", None)

    def setting(*path: str, inherited: Key = ()) -> Any:
        return reading.get((*key, *path), reading.get((*inherited, *path)))

    return Target(
        name=str(key[-1]),
        type=kind,
        options={name: value for name, value in options.items() if value is not None},
        optional=reading.get((*key, "optional"), False),
        optimize=setting("optimize") is not False,
        rtol=setting("rtol", inherited=("validation",)),
        atol=setting("atol", inherited=("validation",)),
        budgets=Budgets(
            _bytes(setting("budgets", "size")),
            _bytes(setting("budgets", "planned_memory")),
            setting("budgets", "speedup"),
        ),
        location=reading.location(key),
    )


def default_options(kind: str) -> dict[str, Any]:
    """The backend's own keys, which are those beyond what every target has; None where a key has no default."""
    common = _schema_of("pt2")["properties"]
    return {name: rule.get("default") for name, rule in _schema_of(kind)["properties"].items() if name not in common}


def _check_combinations(reading: Reading, key: Key, target: Target, methods: dict[str, Method]) -> None:
    if target.type not in BUILT_IN:
        return
    quantize = target.options.get("quantize")
    if quantize and target.options.get("delegate", "xnnpack") != "xnnpack":
        reading.fault((*key, "quantize"), "only the xnnpack delegate is quantised")
    elif quantize == "static_int8" and not all(method.data for method in methods.values()):
        reading.fault((*key, "quantize"), "static quantisation calibrates on real examples; name them under `data`")
    if not quantize and reading.get((*key, "min_sqnr")) is not None:
        reading.fault((*key, "min_sqnr"), "applies to a quantised target only; set `quantize`, or use rtol and atol")
    for name in ("rtol", "atol"):
        if quantize and reading.get((*key, name)) is not None:
            reading.fault((*key, name), "a quantised target is judged by `min_sqnr`, not by a tolerance")
    if target.type != "executorch" and reading.get((*key, "budgets", "planned_memory")) is not None:
        reading.fault((*key, "budgets", "planned_memory"), "only executorch targets plan their memory")


@cache
def _schema_of(kind: str) -> dict[str, Any]:
    if kind in BUILT_IN:
        return definition(kind)
    common = definition("pt2")
    return common | {"properties": common["properties"] | backend_plugin(kind).options}


def _bytes(size: int | str | None) -> int | None:
    if not isinstance(size, str):
        return size
    number, prefix, binary = re.findall(r"([\d.]+) ?([KMG]?)(I?)B", size.upper())[0]
    return int(float(number) * (1024 if binary else 1000) ** " KMG".index(prefix or " "))
