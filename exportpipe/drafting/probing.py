"""Runs the model in eager to find which sizes vary, which vary together, and how far."""

import itertools
import math
from dataclasses import dataclass
from functools import cache, partial

import torch

from exportpipe.capture.data_calls import DataCall, DataCalls
from exportpipe.capture.facts import named_sizes
from exportpipe.drafting.draft import Draft, Entry, Request
from exportpipe.drafting.limits import find_limits, greatest
from exportpipe.drafting.subject import Argument, Shapes, Subject
from exportpipe.user_code import blamed

# We look for an upper limit until a call takes this long or an input is this large.
_MOST_SECONDS, _MOST_ELEMENTS = 0.5, 1 << 22
_HEADROOM = 4
type Axis = tuple[str, int]


@dataclass
class _Group:
    """Axes that follow one dim, each by its own factor, and the dim's size in each example."""

    factors: dict[Axis, int]
    sizes: list[int]

    def applied(self, shapes: Shapes, size: int) -> Shapes:
        shapes = {name: list(shape) for name, shape in shapes.items()}
        for (name, axis), factor in self.factors.items():
            shapes[name][axis] = size * factor
        return shapes


def draft_for(request: Request) -> Draft:
    subject = Subject(request)
    subject.start()
    draft, base = Draft({}, {}), subject.example(0)
    groups = _shown_to_vary(subject)
    is_guess = not groups
    shapes: dict[str, list[int | str]] = {name: list(shape) for name, shape in base.items()}
    largest = base
    for group in groups or _found_to_vary(subject):
        name = _dim_name(subject, group, draft)
        if entry := _dim(subject, group, name, draft):
            entry.notes += ["guess: that it varies; one example cannot show that"] * is_guess
            draft.dims[name], largest = entry, group.applied(largest, entry.value["max"])
            for (argument, axis), factor in group.factors.items():
                shapes[argument][axis] = name if factor == 1 else f"{factor} * {name}"
    draft.inputs = {name: _input(subject, name, a, shapes.get(name, [])) for name, a in subject.arguments.items()}
    draft.data_sizes = _data_sizes(subject, base) and _data_sizes(subject, largest)
    return draft


def _shown_to_vary(subject: Subject) -> list[_Group]:
    count = max(len(argument.shapes) for argument in subject.arguments.values())
    columns = {
        (name, axis): [shape[axis] for shape in argument.shapes]
        for name, argument in subject.arguments.items()
        for axis in range(len(argument.shapes[0]) if argument.shapes else 0)
    }
    groups: list[_Group] = []
    for axis, sizes in sorted(columns.items(), key=lambda item: (len(item[1]) < count, item[1])):
        is_shown = len(set(sizes)) > 1
        for group in groups if is_shown or len(sizes) < count else ():
            factor = sizes[0] // max(group.sizes[0], 1) if is_shown else 1
            if all(size == factor * own for size, own in zip(sizes, group.sizes, strict=False)):
                group.factors[axis] = factor
                break
        else:
            groups += [_Group({axis: 1}, sizes)] * is_shown
    groups = [part for group in groups for part in _independent_parts(subject, group)]
    for index in range(count if groups else 0):
        shapes = subject.example(0)
        for group in groups:
            shapes = group.applied(shapes, group.sizes[min(index, len(group.sizes) - 1)])
        with blamed("eager-fails", f"the model fails on example {index + 1}"):
            subject.call(shapes)
    return sorted(groups, key=lambda group: min(list(columns).index(axis) for axis in group.factors))


def _independent_parts(subject: Subject, group: _Group) -> list[_Group]:
    """Two axes of one tensor may move together by chance, as the sides of square images do."""
    for axis in sorted({axis for _, axis in group.factors}):
        own = {place: factor for place, factor in group.factors.items() if place[1] == axis}
        rest = {place: factor for place, factor in group.factors.items() if place not in own}
        if {name for name, _ in own} & {name for name, _ in rest}:
            parts = [_reduced(factors, group.sizes) for factors in (own, rest)]
            if all(subject.accepts(parts[0].applied(subject.example(0), size)) for size in parts[0].sizes):
                return [parts[0], *_independent_parts(subject, parts[1])]
    return [group]


def _reduced(factors: dict[Axis, int], sizes: list[int]) -> _Group:
    common = math.gcd(*factors.values())
    return _Group({place: factor // common for place, factor in factors.items()}, [size * common for size in sizes])


def _found_to_vary(subject: Subject) -> list[_Group]:
    """With one example: the axes that the model lets us double, with those at the same place in other inputs."""
    base, groups = subject.example(0), list[_Group]()
    sizes = {(name, axis): size for name, shape in base.items() for axis, size in enumerate(shape)}
    for place, size in sizes.items():
        taken = {axis for group in groups for axis in group.factors}
        equal = [other for other in sizes if sizes[other] == size and other not in taken]
        choices = ([o for o in equal if o[1] == place[1]], [place], *([place, o] for o in equal if o != place), equal)
        candidates = (_Group(dict.fromkeys(axes, 1), [size]) for axes in choices if place not in taken)
        groups += itertools.islice((g for g in candidates if subject.accepts(g.applied(base, 2 * size))), 1)
    return groups


def _dim_name(subject: Subject, group: _Group, draft: Draft) -> str:
    argument, axis = next(iter(group.factors))
    kind, rank = subject.arguments[argument].kind, len(subject.arguments[argument].shapes[0])
    spatial = dict(zip(range(rank - 1, 1, -1), ("width", "height", "depth"), strict=False)) if rank >= 4 else {}
    name = argument if kind == "int" else "batch" if axis == 0 and rank > 1 else spatial.get(axis, "length")
    name = f"{name}_size" if name in ("min", "max", "result") else name
    return next(free for n in itertools.count(1) if (free := name + (f"_{n}" if n > 1 else "")) not in draft.dims)


def _dim(subject: Subject, group: _Group, name: str, draft: Draft) -> Entry | None:
    base, first = subject.example(0), group.sizes[0]
    accepts = cache(lambda size: subject.accepts(group.applied(base, size)))

    def can_try(size: int) -> bool:
        elements = max(map(math.prod, group.applied(base, size).values()))
        is_cheap = (
            subject.seconds < _MOST_SECONDS and elements < _MOST_ELEMENTS and size < (64 if name == "batch" else 20_000)
        )
        return size <= 2 * _HEADROOM * max(group.sizes) or is_cheap

    if (limits := find_limits(accepts, first, can_try)) is None:
        return None
    high = limits.high or max(group.sizes) + max((_HEADROOM - 1) * max(group.sizes), 7) // limits.step * limits.step
    entry = Entry({"min": limits.low, "max": high, "opt": first})
    entry.notes.append(f"the model fails below {limits.low}" if limits.low > limits.step else "")
    entry.notes.append(f"the model fails above {high}" if limits.high else "guess: max; the model showed no limit")
    if first % limits.step:
        draft.relations.append(
            Entry(f"{name} % {limits.step} == {first % limits.step}", ["the model fails on other sizes"])
        )
    elif limits.step > 1:
        entry.value["multiple_of"] = limits.step
        entry.notes.append(f"it takes only multiples of {limits.step}")
    return entry


def _input(subject: Subject, name: str, argument: Argument, shape: list[int | str]) -> Entry:
    if argument.kind in ("const", "int"):
        is_fixed = argument.kind == "const" or isinstance(shape[0], int)
        return Entry({"const" if is_fixed else "int": shape[0] if shape else argument.constant})
    entry = Entry({"shape": shape} | ({"dtype": argument.kind} if argument.kind != "float32" else {}))
    entry.notes += [f"guess: {note}" for note in argument.notes]
    if argument.is_mask:
        entry.value["fill"] = "padding_mask"
        entry.notes.append("guess: each row is ones, then zeros")
    elif argument.range:
        accepts = partial(lambda value: subject.accepts(subject.example(0), {name: value}))
        low, known = (
            0 if argument.range[0] > 0 and accepts(0) else int(argument.range[0]),
            max(int(argument.range[1]), 1),
        )
        most = min(torch.iinfo(getattr(torch, argument.kind)).max, 1 << 20)
        high = greatest(
            accepts,
            known,
            1,
            lambda value: value <= most and subject.seconds < _MOST_SECONDS and not _is_a_size(subject, name, value),
        )
        entry.value["range"] = [low, high or max(known, 8)]
        entry.notes.append(f"the model fails on values above {high}" if high else "guess: the range")
    return entry


def _is_a_size(subject: Subject, name: str, value: int) -> bool:
    """Whether the values set an output's size, which would soon fill the memory."""
    try:
        return (
            value > 64
            and sum(output.numel() for output in subject.call(subject.example(0), {name: value // 2})) > _MOST_ELEMENTS
        )
    except Exception:
        return False


def _data_sizes(subject: Subject, shapes: Shapes) -> dict[str, int]:
    seen: dict[str, int] = {}

    def note(call: DataCall) -> None:
        seen.update({f"{call.op} {call.nth} {text}": int(size) for text, size in named_sizes(call.result)})

    with DataCalls((), note):
        subject.accepts(shapes, {name: 8 for name, a in subject.arguments.items() if a.range and not a.is_mask})
    return seen
