"""A size as the key of a dict, a set or a cached function. Its hash would fix it; comparing with each key does not."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from types import BuiltinMethodType, MethodType
from typing import Any

import torch

from exportpipe._upstream.symbolic_methods import method_wrapped

_HASHED: tuple[type, ...] = (dict, OrderedDict, defaultdict, set, frozenset, type({}.keys()))
_BY_KEY = {"get", "pop", "setdefault", "add", "discard", "remove"}
_NEW = object()

# Containers, each with a key that was put in during this trace.
type _Added = list[tuple[Any, Any]]


@contextmanager
def keys_compared(note: Callable[[], None]) -> Iterator[Callable[[Any], Any]]:
    """Gives the function that stands in for each container and callee. `note` is called where it served."""

    added: _Added = []

    def lookup(value: Any) -> Any:
        if type(value) in _HASHED or type(value) is range:
            return _Keyed(value, added, note)
        if type(value) is BuiltinMethodType and type(value.__self__) in _HASHED and value.__name__ in _BY_KEY:
            return partial(_Keyed(value.__self__, added, note).by_key, value.__name__)
        if hasattr(type(value.__func__ if type(value) is MethodType else value), "cache_info"):
            return partial(_uncached, value, note)
        return value

    try:
        yield lookup
    finally:
        # A cache outlives the trace, and must not hand its symbols to the next.
        with _hashed(_identity):
            for container, key in added:
                container.discard(key) if type(container) is set else container.pop(key, None)


class _Keyed:
    def __init__(self, container: Any, added: _Added, note: Callable[[], None]) -> None:
        self.container, self.added, self.note = container, added, note

    def __contains__(self, key: Any) -> Any:
        if type(sizes := self.container) is range and isinstance(key, torch.SymInt) and sizes.step > 0:
            return sizes.start <= key < sizes.stop and (key - sizes.start) % sizes.step == 0
        return self.by_key("__contains__", key)

    def __getitem__(self, key: Any) -> Any:
        return self.by_key("__getitem__", key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.by_key("__setitem__", key, value)

    def __delitem__(self, key: Any) -> None:
        self.by_key("__delitem__", key)

    def by_key(self, method: str, *args: Any, **options: Any) -> Any:
        call = getattr(self.container, method)
        # Only a key that we added is hidden from a plain lookup, so most traces never search a container.
        keys = chain(args[:1], self.container if self.added else ())
        if not args or type(self.container) is range or not any(map(_has_size, keys)):
            return call(*args, **options)
        self.note()
        key, count = next((stored for stored in self.container if stored == args[0]), _NEW), len(self.container)
        with _hashed(_identity):
            # A key in a literal was hashed by its value, under a guard.
            hasher = _identity if key is _NEW or key in self.container else int
        with _hashed(hasher):
            result = call(key := args[0] if key is _NEW else key, *args[1:], **options)
        if len(self.container) > count:
            self.added.append((self.container, key))
        return result


def _identity(size: torch.SymInt) -> int:
    return id(size.node)


def _hashed(hasher: Callable[[Any], int]) -> Any:
    return method_wrapped(torch.SymInt, "__hash__", lambda _: lambda size: hash(hasher(size)))


def _uncached(function: Any, note: Callable[[], None], /, *args: Any, **options: Any) -> Any:
    if not _has_size((*args, *options.values())):
        return function(*args, **options)
    note()
    return function.__wrapped__(*([function.__self__] if type(function) is MethodType else []), *args, **options)


def _has_size(key: Any) -> bool:
    return isinstance(key, torch.SymInt) or (isinstance(key, tuple) and any(map(_has_size, key)))
