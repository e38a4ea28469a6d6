"""Resolves `${...}`. What reads the environment stays text until a worker needs its value."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from exportpipe.config.document import MAX_DEPTH, MAX_VALUES, Document, Key, dotted, walk
from exportpipe.problems import ConfigError, near_miss

_DEFERRED = re.compile(r"(?<!\\)\$\{\s*oc\.(?:env|decode)\s*:")
_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env\s*:\s*['\"]?(\w+)")
_OPENING = re.compile(r"\$\{([^${}:]*)(.?)")
_PATH_KEYS = ("data", "samples", "call", "type")


@contextmanager
def omegaconf_errors(document: Document, key: Key = ()) -> Iterator[None]:
    from omegaconf.errors import OmegaConfBaseException

    try:
        yield
    except (OmegaConfBaseException, ValueError, RecursionError) as error:
        named = getattr(error, "full_key", None)
        key = next((known for known in document.places if dotted(known) == named), key)
        cause = str(error).partition("\n")[0]
        raise ConfigError(document.issue(key, f"cannot resolve the value: {cause}")) from None


def interpolate(document: Document) -> None:
    values = dict(walk(document.data))
    texts = {key: value for key, value in values.items() if isinstance(value, str) and "${" in value}
    if not texts:
        return
    from omegaconf import OmegaConf

    _check_references(document, values, texts)
    for key, text in texts.items():
        values[key[:-1]][key[-1]] = _DEFERRED.sub(lambda match: "\\" + match[0], text)
    with omegaconf_errors(document):
        document.data = OmegaConf.to_container(OmegaConf.create(document.data), resolve=True)
    misplaced = [key for key, value in walk(document.data) if is_deferred(value) and not _may_read_environment(key)]
    if misplaced:
        message = "${oc.env:...} is allowed under `model` and in paths only, so that a review sees the real contract"
        raise ConfigError(*(document.issue(key, message) for key in misplaced))


def is_deferred(value: object) -> bool:
    return isinstance(value, str) and bool(_DEFERRED.search(value))


def with_environment(value: Any) -> Any:
    """The value with its `${oc.env:...}` resolved."""
    if isinstance(value, dict):
        return {name: with_environment(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_environment(item) for item in value]
    if not is_deferred(value):
        return value
    from omegaconf import OmegaConf

    return OmegaConf.to_object(OmegaConf.create([value]))[0]  # type: ignore[index]


def environment_read_by(data: Any) -> dict[str, str | None]:
    names = (name for _, value in walk(data) if isinstance(value, str) for name in _ENVIRONMENT.findall(value))
    return {name: os.environ.get(name) for name in names}


def _may_read_environment(key: Key) -> bool:
    last = key[-2] if isinstance(key[-1], int) else key[-1]
    return key[0] in ("model", "rewrites") or (key[0] not in ("backends", "outputs") and last in _PATH_KEYS)


def _check_references(document: Document, values: dict[Key, Any], texts: dict[Key, str]) -> None:
    """Refuse what OmegaConf would choke on or call out for: loops, bombs, unknown keys and resolvers."""
    targets: dict[Key, list[Key]] = {key: [] for key in texts}
    issues = []
    for key, text in texts.items():
        for match in _OPENING.finditer(text.replace("\\${", "").replace("${", " ${")):
            body, closer = match[1].strip(), match[2]
            if closer == ":" and body in ("oc.env", "oc.decode"):
                continue
            if closer != "}":
                issues.append(document.issue(key, "an interpolation is a plain ${path.to.key} or ${oc.env:NAME}"))
                continue
            dots = len(body) - len(body.lstrip("."))
            parts = re.findall(r"[^.\[\]]+", body)
            target = (*(key[:-dots] if dots else ()), *(int(p) if p.isdecimal() else p for p in parts))
            while target not in values and target[:-1] in texts:
                target = target[:-1]
            if target in values:
                targets[key].append(target)
            else:
                hint = near_miss(dotted(target), [dotted(k) for k in values if len(k) == len(target)][:40])
                issues.append(document.issue(key, f"${{{body}}} is unresolved: there is no such key{hint}"))
    if issues:
        raise ConfigError(*issues)
    budget = 4 * MAX_VALUES
    pending: list[tuple[Key, tuple[Key, ...]]] = [(key, ()) for key in texts]
    while pending:
        key, chain = pending.pop()
        if key in chain:
            raise ConfigError(document.issue(key, "the interpolation refers back to itself"))
        for target in targets[key]:
            for inner, value in walk(values[target], target):
                budget -= 20 + len(value) // 10 if isinstance(value, str) else 20
                pending += [(inner, (*chain, key))] * (inner in texts)
            if budget < 0 or len(chain) > MAX_DEPTH // 2:
                raise ConfigError(document.issue((*chain, key)[0], "the interpolations expand to too many values"))
