"""Lays a config over the files that it extends, and `--set` over the result."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from exportpipe.config.document import Document, Key, Place, parse_document, read_document, walk
from exportpipe.config.interpolation import omegaconf_errors
from exportpipe.problems import ConfigError, Issue, shown

MAX_CHAIN = 32
VERSION = 1


def layered(path: Path, overrides: Sequence[str] = ()) -> Document:
    document = _extended(path, ())
    for override in overrides:
        _set(document, override)
    for key, value in list(walk(document.data)):
        if isinstance(value, dict) and not _holds_user_values(key):
            for name in [name for name in value if value[name] is None and not _null_is_kept((*key, name))]:
                del value[name]
    return document


def _extended(path: Path, chain: tuple[Path, ...]) -> Document:
    document = read_document(path)
    version = document.data.get("version")
    if type(version) is int and version > VERSION:
        message = f"version {version} is newer than this exportpipe, which reads version {VERSION}; upgrade it"
        raise ConfigError(document.issue(("version",), message))
    _backends_as_mapping(document)
    if (parent := document.data.pop("extends", None)) is None:
        return document
    if not isinstance(parent, str) or "\0" in parent or not (base_path := path.parent / parent).is_file():
        raise ConfigError(document.issue(("extends",), f"no file `{parent}`; give one path, relative to this file"))
    chain = (*chain, path.resolve())
    if base_path.resolve() in chain:
        cycle = " -> ".join(shown(link) for link in (*chain, base_path))
        raise ConfigError(document.issue(("extends",), f"a cycle of `extends`: {cycle}; remove one link"))
    if len(chain) > MAX_CHAIN:
        raise ConfigError(document.issue(("extends",), f"`extends` may chain {MAX_CHAIN} files at most"))
    return _merged(_extended(base_path, chain), document)


def _backends_as_mapping(document: Document) -> None:
    names = document.data.get("backends")
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        document.data["backends"] = {name: {} for name in names}
        document.places |= {("backends", name): document.place(("backends", i)) for i, name in enumerate(names)}


def _merged(base: Document, child: Document) -> Document:
    from omegaconf import OmegaConf

    places = base.places | child.places

    def prepare(inherited: dict[str, Any], own: dict[str, Any], key: Key) -> None:
        for name in own.keys() & inherited.keys():
            here, old, new = (*key, name), inherited[name], own[name]
            if isinstance(old, dict) and isinstance(new, dict):
                prepare(old, new, here)
                continue
            del inherited[name]
            if new is None:
                del own[name]
            elif _appends(here) and isinstance(old, list) and isinstance(new, list):
                own[name] = old + new
                places.update({path: base.place(path) for path, _ in walk(old, here)})
                for index, item in enumerate(new):
                    for rest, _ in walk(item):
                        places[(*here, len(old) + index, *rest)] = child.place((*here, index, *rest))

    prepare(base.data, child.data, ())
    with omegaconf_errors(result := Document(None, places)):
        result.data = OmegaConf.to_container(OmegaConf.merge(base.data, child.data))
    return result


def _set(document: Document, override: str) -> None:
    from omegaconf import OmegaConf

    path, equals, text = override.partition("=")
    if not equals or not path.strip():
        raise ConfigError(Issue("--set", 0, "", f"`{override}` is not of the form key=value"))
    parts = path.strip().replace("[", ".").replace("]", "").split(".")
    key: Key = tuple(int(part) if part.isdecimal() else part for part in parts)
    origin = Place("--set", 0, document.place(()).folder)
    value = parse_document(text.encode(errors="replace"), origin).data
    known = dict(walk(document.data))
    document.places |= {key[:n]: origin for n in range(1, len(key)) if key[:n] not in known}
    document.places |= {inner: origin for inner, _ in walk(value, key)}
    if value is None and key in known and key[-1] != "const":
        del known[key[:-1]][key[-1]]
        return
    with omegaconf_errors(document, key):
        config = OmegaConf.create(document.data)
        merge = isinstance(value, dict) and isinstance(known.get(key), dict)
        if not merge:
            OmegaConf.update(config, path.strip(), None)
        OmegaConf.update(config, path.strip(), copy.deepcopy(value), merge=merge)
        document.data = OmegaConf.to_container(config)
    _backends_as_mapping(document)


def _appends(key: Key) -> bool:
    return key in (("checks",), ("relations",), ("validation", "shapes")) or key[::2] == ("methods", "checks")


def _holds_user_values(key: Key) -> bool:
    return key[:2] in (("model", "args"), ("model", "kwargs")) or "const" in key[2:]


def _null_is_kept(key: Key) -> bool:
    named_entry = len(key) > 1 and key[-2] in ("backends", "dims", "inputs", "methods", "dict")
    return named_entry or key[-1] == "const"
