"""Reads YAML into plain data, remembering where each key stands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from exportpipe.problems import ConfigError, Issue, shown

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 50_000

type Key = tuple[str | int, ...]

_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "yes": True, "on": True}
_WORDS |= {"false": False, "no": False, "off": False, ".inf": float("inf"), "-.inf": -float("inf")}
_NO_BREAK_SPACE = "the line holds a no-break space, as text copied from a page can; type a plain space there"
_INTEGER = re.compile(r"[-+]?[0-9](?:_?[0-9]){0,100}")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,100}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class Place(NamedTuple):
    file: str
    line: int
    folder: Path


@dataclass
class Document:
    data: Any
    places: dict[Key, Place] = field(default_factory=dict)

    def place(self, key: Key) -> Place:
        """Where the key stands, or else its nearest parent."""
        while key not in self.places:
            key = key[:-1]
        return self.places[key]

    def issue(self, key: Key, message: str) -> Issue:
        place = self.place(key)
        return Issue(place.file, place.line, dotted(key), message)


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def walk(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    yield key, value
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for part, child in children:
        yield from walk(child, (*key, part))


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(Issue(shown(path), 0, "", f"cannot read the file: {error.strerror}")) from None
    if len(content) > MAX_BYTES:
        raise ConfigError(Issue(shown(path), 1, "", f"a config may take {MAX_BYTES} bytes at most"))
    document = parse_document(content, Place(shown(path), 1, path.absolute().parent))
    if not isinstance(document.data, dict):
        found = "is empty" if document.data is None else "is not a mapping of keys to values"
        raise ConfigError(document.issue((), f"the file {found}; `exportpipe init` writes a first config"))
    return document


def parse_document(content: bytes, origin: Place) -> Document:
    # YAML would take it for the start of a key, and fail lines later or not at all.
    if indent := re.search(rb"(?m)^[ -]*\xc2\xa0", content):
        line = content.count(b"\n", 0, indent.start()) + 1
        raise ConfigError(Issue(origin.file, line, "", f"not valid YAML: {_NO_BREAK_SPACE}"))
    try:
        return _Reader(content, origin).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        text = b"".join(content.splitlines()[line : line + 1])
        message = " ".join(filter(None, (error.problem, error.context)))
        if re.match(rb" *\t", text):
            message = "the line is indented with a tab; indent with spaces"
        elif "\N{NO-BREAK SPACE}".encode() in text:
            message = _NO_BREAK_SPACE
        elif content.lstrip().startswith(b"```"):
            message = "the text is inside a Markdown fence; remove the lines with ```"
        elif b"${" in text:
            message += '; inside { } or [ ], put an interpolation in quotes: "${...}"'
        raise ConfigError(Issue(origin.file, line + 1, "", f"not valid YAML: {message}")) from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise ConfigError(Issue(origin.file, line, "", f"{error.reason}; save the file as UTF-8 text")) from None


class _Reader:
    """Builds from parser events, so that no tag makes an object and the limits hold before anything grows."""

    def __init__(self, content: bytes, origin: Place) -> None:
        self.events = yaml.parse(content, yaml.CSafeLoader)
        self.origin = origin
        self.places: dict[Key, Place] = {(): origin}
        self.anchors: dict[str, tuple[Key, Any]] = {}
        self.values = 0

    def document(self) -> Document:
        documents = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                documents.append(self.value(event, ()))
                if len(documents) > 1 and documents[-1] is not None:
                    self.refuse(event, (), "a config file holds one YAML document; remove the `---` above")
        return Document(documents[0] if documents else None, self.places)

    def refuse(self, event: Any, key: Key, message: str) -> NoReturn:
        raise ConfigError(Issue(self.origin.file, event.start_mark.line + 1, dotted(key[:8]), message))

    def admit(self, event: Any, key: Key) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            self.refuse(event, key, f"a config may hold {MAX_VALUES} values at most, with its aliases expanded")
        if len(key) > MAX_DEPTH:
            self.refuse(event, key, f"a config may nest {MAX_DEPTH} levels at most")

    def mark(self, event: Any, key: Key) -> None:
        self.places[key] = self.origin._replace(line=self.origin.line and event.start_mark.line + 1)

    def value(self, event: Any, key: Key) -> Any:
        self.admit(event, key)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self.refuse(event, key, f"the alias *{event.anchor} has no finished anchor above it")
            return self.copy(event, *self.anchors[event.anchor], key)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            self.refuse(event, key, f"YAML tags are not supported; remove {event.tag}")
        result: Any
        if isinstance(event, yaml.ScalarEvent):
            result = event.value if event.style or event.tag else _scalar(event.value)
        elif isinstance(event, yaml.MappingStartEvent):
            result = self.mapping(key)
        else:
            result = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                self.mark(item, (*key, len(result)))
                result.append(self.value(item, (*key, len(result))))
        if event.anchor:
            self.anchors[event.anchor] = key, result
        return result

    def mapping(self, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self.refuse(event, key, "a key must be plain text")
            child = (*key, event.value)
            if event.value in own:
                first = self.places[child].line
                self.refuse(event, child, f"duplicate key, first set on line {first}; keep one of them")
            self.mark(event, child)
            value = self.value(next(self.events), child)
            if event.value != "<<":
                own[event.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    self.refuse(event, child, "`<<` merges mappings only")
                for name in [name for name in source if name not in merged and name not in own]:
                    merged[name] = self.copy(event, (*child, name), source[name], (*key, name))
        return merged | own

    def copy(self, event: Any, source: Key, value: Any, key: Key) -> Any:
        self.admit(event, key)
        if source in self.places:
            self.places.setdefault(key, self.places[source])
        if isinstance(value, dict):
            return {name: self.copy(event, (*source, name), item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.copy(event, (*source, i), item, (*key, i)) for i, item in enumerate(value)]
        self.values += len(value) // 100 if isinstance(value, str) else 0
        return value


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else text
