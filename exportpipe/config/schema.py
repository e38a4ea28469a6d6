"""Validates against the JSON Schema, and words its findings for a person."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from exportpipe.config.document import Key
from exportpipe.problems import near_miss

SCHEMAS = Path(__file__).parent.parent / "schemas"
_INTERPOLATION = r"\$\{"
_NOUNS = {"object": "a mapping", "array": "a list", "string": "text", "integer": "an integer", "number": "a number"}
_NOUNS |= {"boolean": "true or false"}
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "minItems": "needs at least {} items",
    "maxItems": "may have {} items at most",
    "const": "must be {}",
}


@cache
def config_schema() -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((SCHEMAS / "exportpipe.schema.json").read_bytes())
    return schema


@cache
def definition(name: str) -> dict[str, Any]:
    return _inlined(config_schema()["$defs"][name])  # type: ignore[no-any-return]


def faults(data: Any, schema: dict[str, Any] | None = None, key: Key = ()) -> Iterator[tuple[Key, str]]:
    """Each key that the schema refuses, with the reason."""
    from jsonschema import Draft202012Validator

    for error in Draft202012Validator(schema or _resolved_schema()).iter_errors(data):
        yield from _worded(error, (*key, *error.absolute_path))


@cache
def _resolved_schema() -> dict[str, Any]:
    """The schema for a merged config. Targets are judged one by one, once their backend is known."""
    schema = _inlined(config_schema())
    schema["properties"]["backends"] |= {"properties": {}, "additionalProperties": {"type": ["object", "null"]}}
    return schema  # type: ignore[no-any-return]


def _inlined(schema: Any, depth: int = 0) -> Any:
    """Following references is most of a validator's time. Inputs nest without end, so deep ones stay references."""
    if isinstance(schema, list):
        return [_inlined(item, depth) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rest = {name: value if name == "$defs" else _inlined(value, depth) for name, value in schema.items()}
    if "$ref" not in schema or depth > 1:
        return rest
    return rest | _inlined(config_schema()["$defs"][rest.pop("$ref").rpartition("/")[2]], depth + 1)


def _worded(error: Any, key: Key) -> Iterator[tuple[Key, str]]:
    rule, limit, value, schema = error.validator, error.validator_value, error.instance, error.schema
    given = repr(value)[:60]
    if rule == "additionalProperties":
        for name in (name for name in value if name not in schema["properties"]):
            yield (*key, name), f"unknown key{near_miss(name, schema['properties'])}"
    elif rule == "required":
        yield from (((*key, name), "is required") for name in limit if name not in value)
    elif rule == "anyOf" and "enum" in limit[0]:
        yield from _worded(error.context[0], key)
    elif rule == "enum":
        yield key, f"unknown value {given}{near_miss(value, map(str, limit))}"
    elif rule == "type" or (rule == "pattern" and limit == _INTERPOLATION):
        kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        kinds = [kind for kind in kinds if kind in _NOUNS][: 1 if schema.get("pattern") == _INTERPOLATION else None]
        yield key, f"must be {' or '.join(_NOUNS[kind] for kind in kinds)}, not {given}"
    elif rule == "pattern":
        named = "propertyNames" in error.absolute_schema_path
        yield (*key, value) if named else key, f"must be {schema.get('description', limit)}, not {given}"
    else:
        yield key, f"{_LIMITS[rule].format(limit)}, not {given}" if rule in _LIMITS else error.message
