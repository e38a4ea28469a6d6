"""What every section's reader shares: the document, the faults so far, and the dims in scope."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from exportpipe.config.document import Document, Key
from exportpipe.config.interpolation import is_deferred
from exportpipe.config.spec import Reference
from exportpipe.problems import Issue, near_miss
from exportpipe.shapes.expr import Expr
from exportpipe.shapes.parse import RESULT, ExpressionError


class Reading:
    """Reads on past faults, so that one pass reports them all. A faulty value reads as absent."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.issues: set[Issue] = set()
        self.faulty: set[Key] = set()
        self.tainted: set[Key] = set()
        dims = document.data.get("dims")
        self.dim_names = list(dims) if isinstance(dims, dict) else []

    def fault(self, key: Key, message: str) -> None:
        self.issues.add(self.document.issue(key, message))
        self.faulty.add(key)
        self.tainted.update(key[:n] for n in range(len(key) + 1))

    def is_sound(self, *keys: Key) -> bool:
        """Whether nothing at or below these keys is faulty; if not, a further finding may be a mere echo."""
        return self.tainted.isdisjoint(keys)

    def get(self, key: Key, default: Any = None) -> Any:
        value = self.document.data
        for depth, part in enumerate(key):
            if key[: depth + 1] in self.faulty or not isinstance(value, dict if isinstance(part, str) else list):
                return default
            if isinstance(part, str) and part not in value:
                return default
            value = value[part]  # type: ignore[index]
        return default if value is None else value

    def children(self, key: Key) -> list[Key]:
        value = self.get(key)
        parts: Iterable[Any] = value if isinstance(value, dict) else range(len(value or ()))
        return [(*key, part) for part in parts if (*key, part) not in self.faulty and not isinstance(value, str)]

    def one_or_many(self, key: Key) -> list[Key]:
        return [key] if isinstance(self.get(key), str) else self.children(key)

    def location(self, key: Key) -> str:
        place = self.document.place(key)
        return f"{place.file}:{place.line}" if place.line else place.file

    def expression(self, key: Key, parse: Callable[[Any], Expr], of_result: bool = False) -> Expr | None:
        if (text := self.get(key)) is None:
            return None
        try:
            expr = parse(int(text) if isinstance(text, float) and text.is_integer() else text)
        except ExpressionError as error:
            self.fault(key, str(error))
            return None
        unknown = sorted(n for n in expr.names - {*self.dim_names} if not (of_result and RESULT.fullmatch(n)))
        for dim in unknown:
            hint = near_miss(dim, self.dim_names + ["result"] * of_result) or "; declare it under `dims`"
            self.fault(key, f"unknown dim `{dim}`{hint}")
        return None if unknown else expr

    def reference(self, key: Key, is_code: bool = True) -> Reference | None:
        if not isinstance(text := self.get(key), str):
            return None
        folder = self.document.place(key).folder
        path = text.rpartition(":")[0] if is_code else text
        names_a_file = (path.endswith(".py") or not is_code) and not is_deferred(text) and "*" not in path
        if names_a_file and not os.path.exists(folder / path):
            parent = os.path.dirname(path)
            names = os.listdir(folder / parent) if os.path.isdir(folder / parent) else []
            siblings = [os.path.join(parent, name) for name in names]
            hint = near_miss(path, siblings)
            hint = hint if "did you mean" in hint else "; paths are relative to the file that names them"
            self.fault(key, f"no file `{path}`{hint}")
        return Reference(text, folder, self.location(key))
