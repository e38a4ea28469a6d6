"""Every place where a model can keep something between calls: attributes, containers, closures and globals."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence
from contextlib import suppress
from functools import cache, partial
from io import IOBase
from queue import Queue
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy
import torch

from exportpipe._upstream.exporting import BOOKKEEPING, MEMBER_TABLES, write_count
from exportpipe.locations import is_model_file, is_user_file

# The keys that lead to a value. The first is "" for the model, or the name of a Python module or class.
type Place = tuple[Any, ...]

_SEQUENCES = (list, tuple, deque)
_HOLDERS = (torch.nn.Module, SimpleNamespace, CellType, MethodType, partial, MutableMapping, MutableSequence, Queue)
_PLAIN = {type(None), bool, int, float, str, bytes}
# A container of more plain items, such as a vocabulary, counts as one value.
_MOST_ITEMS = 1000
_MOST_ARRAY_BYTES = 1 << 24
_DEEPEST = 24
ABSENT = object()


def roots_of(model: torch.nn.Module) -> dict[str, Any]:
    """The model, the user's own Python modules, and the classes and Python modules that define its layers."""
    classes = {
        kind for module in model.modules() for kind in type(module).__mro__ if is_model_file(_file_of_class(kind))
    }
    modules = {name: module for name, module in list(sys.modules.items()) if is_user_file(_file_of(module))}
    modules |= {kind.__module__: sys.modules[kind.__module__] for kind in classes}
    return {"": model} | modules | {f"{kind.__module__}:{kind.__qualname__}": kind for kind in classes}


def name_of(place: Place) -> str:
    """As the model's code would spell it, such as `encoder.history.0`."""
    parts = [place[0].partition(":")[2], *(key for key in place[1:] if key not in (*MEMBER_TABLES, "cell_contents"))]
    return ".".join(str(part) for part in parts if isinstance(part, str | int) and part != "")


class Snapshot:
    """What each place holds now. Tensors' values are not copied."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.roots = roots
        self.values: dict[Place, Any] = {}
        self._marks: dict[Place, Any] = {}
        self._holders: list[tuple[Any, dict[Any, Any]]] = []
        seen = {id(root) for root in roots.values()}
        pending: deque[tuple[Place, Any, dict[Any, Any]]] = deque()
        pending += [((label,), root, _members(root) or {}) for label, root in roots.items()]
        while pending:
            place, holder, members = pending.popleft()
            self._holders.append((holder, members))
            for key, value in members.items():
                is_plain = type(value) in _PLAIN
                inner = None if is_plain or id(value) in seen or len(place) > _DEEPEST else _inside(value, place)
                if inner is not None:
                    seen.add(id(value))
                    pending.append(((*place, key), value, inner))
                elif is_plain or id(value) not in seen:
                    self.values[*place, key] = value
                    if not is_plain and (mark := _mark(value)) is not None:
                        self._marks[*place, key] = mark

    def changes(self) -> dict[Place, Any]:
        """The places that have changed since, each with what it holds now, or `ABSENT`."""
        now = Snapshot(self.roots)
        found = dict.fromkeys(self.values.keys() - now.values.keys(), ABSENT)
        for place, value in now.values.items():
            if not _is_same(value, self.values.get(place, ABSENT)) or now._marks.get(place) != self._marks.get(place):
                found[place] = value
        return found

    def iterators(self) -> list[Place]:
        """These move on in a way that cannot be seen or undone."""
        return [p for p, value in self.values.items() if isinstance(value, Iterator) and not isinstance(value, IOBase)]

    def restore(self) -> None:
        for holder, members in self._holders:
            now = _members(holder) or {}
            if len(now) != len(members) or not all(_is_same(now.get(key, ABSENT), members[key]) for key in members):
                _refill(holder, members, now)
        for place, mark in self._marks.items():
            if not isinstance(value := self.values[place], torch.Tensor) and _mark(value) != mark:
                _put_back(value, mark)


def value_at(roots: dict[str, Any], place: Place) -> Any:
    value: Any = roots
    for key in place:
        value = (_members(value) or {}).get(key, ABSENT)
    return value


def put(roots: dict[str, Any], place: Place, value: Any) -> None:
    holder, key = value_at(roots, place[:-1]), place[-1]
    if isinstance(holder, tuple):
        items = [*holder[:key], value, *holder[key + 1 :]]
        put(roots, place[:-1], type(holder)(*items) if hasattr(holder, "_fields") else tuple(items))
    else:
        _assign(holder, key, value)


def _inside(value: Any, owner: Place) -> dict[Any, Any] | None:
    """None for what counts as one value."""
    if isinstance(value, (dict, *_SEQUENCES)):
        items: Iterable[Any] = dict.values(value) if isinstance(value, dict) else value
        return None if len(value) > _MOST_ITEMS and _PLAIN.issuperset(map(type, items)) else _members(value)
    if isinstance(value, FunctionType):
        return _members(value) if is_user_file(value.__code__.co_filename) else None
    if isinstance(value, type):
        return _members(value) if is_user_file(_file_of_class(value)) else None
    if isinstance(value, torch.Tensor | ModuleType):
        return None
    # A library's object that only a global holds is a logger or a progress bar, not part of the model.
    is_wanted = is_user_file if owner[0] else is_model_file
    return _members(value) if isinstance(value, _HOLDERS) or is_wanted(_file_of_class(type(value))) else None


def _members(holder: Any) -> dict[Any, Any] | None:
    if isinstance(holder, dict):
        # Past any `__getitem__` of its own, which may make a new object each time.
        return dict(dict.items(holder))
    if isinstance(holder, _SEQUENCES):
        return dict(enumerate(holder))
    if isinstance(holder, torch.nn.Module):
        return {key: value for key, value in vars(holder).items() if key not in BOOKKEEPING}
    if isinstance(holder, MethodType):
        return {"__self__": holder.__self__}
    if isinstance(holder, CellType):
        with suppress(ValueError):
            return {"cell_contents": holder.cell_contents}
        return {}
    members = {key: value for key, value in getattr(holder, "__dict__", {}).items() if not str(key).startswith("__")}
    if isinstance(holder, FunctionType):
        cells = dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))
        return members | cells | {"__defaults__": holder.__defaults__, "__kwdefaults__": holder.__kwdefaults__}
    if isinstance(holder, type | ModuleType):
        return members
    return members | {key: getattr(holder, key) for key in _slots(holder.__class__) if hasattr(holder, key)}


def _assign(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict | list | deque):
        holder[key] = value
    elif isinstance(holder, type):
        setattr(holder, key, value)
    else:
        # Past any `__setattr__` of its own, which may refuse or register the value.
        object.__setattr__(holder, key, value)


def _refill(holder: Any, members: dict[Any, Any], now: dict[Any, Any]) -> None:
    if isinstance(holder, dict | list | deque):
        holder.clear()
        holder.update(members) if isinstance(holder, dict) else holder.extend(members.values())
        return
    for key in now.keys() - members.keys():
        delattr(holder, key) if isinstance(holder, type) else object.__delattr__(holder, key)
    for key, value in members.items():
        if not _is_same(now.get(key, ABSENT), value):
            _assign(holder, key, value)


def _mark(value: Any) -> Any:
    """Something that differs once the value has been changed in place."""
    if isinstance(value, torch.Tensor):
        return None if value.is_inference() else write_count(value)
    if isinstance(value, numpy.ndarray):
        is_cheap = value.nbytes <= _MOST_ARRAY_BYTES and not value.dtype.hasobject
        return value.tobytes() if is_cheap and value.flags.writeable else None
    return value.copy() if isinstance(value, dict | list | deque | set) else None


def _put_back(value: Any, mark: Any) -> None:
    if isinstance(value, numpy.ndarray):
        value[...] = numpy.frombuffer(mark, value.dtype).reshape(value.shape)
    else:
        value.clear()
        value.update(mark) if isinstance(value, dict | set) else value.extend(mark)


def _is_same(ours: Any, theirs: Any) -> bool:
    return ours is theirs or (type(ours) is type(theirs) and type(ours) in _PLAIN and ours == theirs)


def _file_of(module: Any) -> str:
    """Not through `getattr`, which makes a lazy module import its members."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
    return file if isinstance(file, str) and file.endswith(".py") and file.startswith("/") else "<none>"


def _file_of_class(kind: type) -> str:
    return _file_of(sys.modules.get(kind.__module__))


@cache
def _slots(kind: Any) -> list[str]:
    named = (
        (key, value)
        for base in kind.__mro__
        if base is partial or "__slots__" in vars(base)
        for key, value in vars(base).items()
    )
    return [key for key, value in named if isinstance(value, MemberDescriptorType) and not key.startswith("__")]
