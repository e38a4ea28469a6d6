"""The set of legal sizes: bounded dims and the relations between them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from exportpipe.shapes.expr import SCALAR, Expr, Sizes, apply, name
from exportpipe.shapes.intervals import bounds
from exportpipe.shapes.search import Box, UndecidedError, all_points, count_points, first_point

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Dim:
    name: str
    min: int
    max: int
    multiple_of: int = 1
    opt: int | None = None

    @property
    def sizes(self) -> range:
        return range(-(-self.min // self.multiple_of) * self.multiple_of, self.max + 1, self.multiple_of)


@dataclass(frozen=True)
class Domain:
    dims: tuple[Dim, ...] = ()
    relations: tuple[Expr, ...] = ()

    @property
    def names(self) -> list[str]:
        return [dim.name for dim in self.dims]

    def where(self, *conditions: Expr) -> Domain:
        return replace(self, relations=(*self.relations, *conditions))

    def linked_to(self, wanted: Iterable[str]) -> Domain:
        """These dims, and those that relations tie to them."""
        kept = set(wanted)
        while grown := {n for r in self.relations if r.names & kept for n in r.names} - kept:
            kept |= grown
        return Domain(
            tuple(dim for dim in self.dims if dim.name in kept), tuple(r for r in self.relations if r.names <= kept)
        )

    def violation(self, sizes: Mapping[str, int]) -> str | None:
        """Why these sizes are not legal. Dims that are left out are not judged."""
        for dim in self.dims:
            if (size := sizes.get(dim.name)) is None:
                continue
            if not dim.min <= size <= dim.max:
                return f"{dim.name} is {size}, outside {dim.min} to {dim.max}"
            if size % dim.multiple_of:
                return f"{dim.name} is {size}, not a multiple of {dim.multiple_of}"
        for relation in self.relations:
            if relation.names <= sizes.keys() and not relation.evaluate(sizes):
                return f"{relation} is false for " + ", ".join(f"{n} {sizes[n]}" for n in sorted(relation.names))
        return None

    def find(self, *conditions: Expr, thorough: bool = True) -> Sizes | None:
        """A small legal point that meets the conditions, or None if there is none. May raise UndecidedError."""
        point: Sizes = {}
        groups = self._groups(conditions)
        if groups is None:
            return None
        for group, box in groups:
            if (found := first_point(group, box, thorough)) is None:
                return None
            point |= found
        return self._completed(point)

    def proves(self, condition: Expr, thorough: bool = True) -> bool:
        """Whether the condition is known to hold at every legal point."""
        try:
            return all(self.find(part.negated(), thorough=thorough) is None for part in condition.conjuncts())
        except UndecidedError:
            return False

    def count(self) -> int | None:
        """The number of legal points, or None where relations make them too costly to count."""
        groups = self._groups(())
        try:
            return 0 if groups is None else math.prod(count_points(*group) for group in groups)
        except UndecidedError:
            return None

    def points(self) -> Iterator[Sizes]:
        if (groups := self._groups(())) is not None:
            for parts in itertools.product(*(all_points(*group) for group in groups)):
                yield self._completed({dim: size for part in parts for dim, size in part.items()})

    def extent(self, size: Expr) -> tuple[int, int]:
        """The least and the greatest value of `size`. Where that cannot be decided, wider bounds."""
        return -self._greatest(apply("neg", size)), self._greatest(size)

    def _greatest(self, size: Expr) -> int:
        low, high = map(int, bounds(size, {dim.name: (dim.sizes[0], dim.sizes[-1]) for dim in self.dims}))
        guess = high
        while low < high:
            try:
                point = self.find(apply(">=", size, guess), thorough=False)
            except UndecidedError:
                break
            low, high = (low, guess - 1) if point is None else (size.evaluate(point), high)
            guess = (low + high + 1) // 2
        return high

    @cached_property
    def definitions(self) -> dict[str, Expr]:
        """Dims that a relation such as `frames == length // 160` defines, in terms of the other dims."""
        defined: dict[str, Expr] = {}
        for part in (part for relation in self.relations for part in relation.conjuncts() if part.op == "=="):
            for left, right in (part.args, part.args[::-1]):
                value = right.substitute(defined)
                integral = all(term.op not in ("/", "float", "sqrt") for term in value.walk())
                if left.op == "name" and value.names and integral and left.value not in {*defined, *value.names}:
                    defined = {dim: known.substitute({left.value: value}) for dim, known in defined.items()}
                    defined[left.value] = value
                    break
        return defined

    @cached_property
    def _reduced(self) -> tuple[dict[str, range], list[Expr]]:
        """The free dims, and every relation in their terms."""
        parts = [part for relation in self.relations for part in relation.conjuncts()]
        for dim in self.dims:
            if dim.name in self.definitions:
                size = name(dim.name)
                parts += [apply(">=", size, dim.min), apply("<=", size, dim.max)]
                parts += [apply("==", apply("%", size, dim.multiple_of), 0)] * (dim.multiple_of > 1)
        box = {dim.name: dim.sizes for dim in self.dims if dim.name not in self.definitions}
        return box, self._fold_into(box, parts)

    def _fold_into(self, box: dict[str, range], parts: Iterable[Expr]) -> list[Expr]:
        """Narrow the box by the conditions that a range can express, and return the others."""
        rest = []
        for part in (part.substitute(self.definitions) for part in parts):
            if part.op in ("==", "<=", ">=") and part.args[0] == part.args[1]:
                continue
            if len(part.names) == 1 and (sizes := _narrowed(box[dim := min(part.names)], part)) is not None:
                box[dim] = sizes
            else:
                rest.append(part)
        return rest

    def _groups(self, conditions: Iterable[Expr]) -> list[tuple[tuple[Expr, ...], Box]] | None:
        """Independent sub-problems, or None where a dim or a constant condition rules out every point."""
        box, parts = dict(self._reduced[0]), self._reduced[1]
        parts = parts + self._fold_into(box, (part for condition in conditions for part in condition.conjuncts()))
        if not all(box.values()) or not all(part.evaluate({}) for part in parts if not part.names):
            return None
        group_of = {dim: frozenset([dim]) for dim in box}
        for part in parts:
            merged = frozenset().union(*(group_of[dim] for dim in part.names))
            group_of |= dict.fromkeys(merged, merged)
        return [
            (
                tuple(dict.fromkeys(part for part in parts if part.names & group)),
                tuple(item for item in box.items() if item[0] in group),
            )
            for group in dict.fromkeys(group_of.values())
        ]

    def _completed(self, free: Sizes) -> Sizes:
        return {n: free[n] if n in free else self.definitions[n].evaluate(free) for n in self.names}


def _narrowed(sizes: range, condition: Expr) -> range | None:
    if condition.op not in _MIRRORED:
        return None
    op, (left, right) = condition.op, condition.args
    if left.op == "const":
        op, left, right = _MIRRORED[op], right, left
    if type(right.value) is not int:
        return None
    if left.op == "name":
        low = right.value + (op == ">") if op in ("==", ">", ">=") else sizes.start
        high = right.value - (op == "<") if op in ("==", "<", "<=") else sizes.stop
        return sizes[max(0, -((sizes.start - low) // sizes.step)) : max(0, (high - sizes.start) // sizes.step + 1)]
    if op == "==" and left.op == "%" and left.args[0].op == "name" and type(modulus := left.args[1].value) is int:
        period = abs(modulus) // math.gcd(modulus, sizes.step)
        if 0 < period <= 100_000:
            hits = (i for i, size in enumerate(sizes[:period]) if SCALAR["%"](size, modulus) == right.value)
            return sizes[next(hits, len(sizes)) :: period]
    return None
