"""Answers a tracer's questions about sizes from the declared domain, and records what the answers assumed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from exportpipe.shapes.cover import Guard
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import OPPOSITE, Expr, Sizes, all_of, apply
from exportpipe.shapes.sampling import example
from exportpipe.shapes.search import UndecidedError

type Path = tuple[Expr, ...]


@dataclass(frozen=True)
class Findings:
    """What is left of a ledger when its trace is done."""

    point: Sizes
    guards: list[Guard]
    proved: int
    assumed: list[Expr]
    edge_guards: list[Guard]


class Ledger:
    """A question with one answer over `region` costs nothing. Any other is answered for `point`, as a guard.

    `path` holds the conditions of the `torch.cond` branch that asks. `data` bounds sizes that only data decides.

    In a lowering, torch's kernels often ask whether a size is above 1, to pick a layout. With `tests_size_one`,
    a yes is kept apart from the guards: the sizes where it is no are tested, instead of being lowered again.
    """

    def __init__(self, region: Domain, point: Sizes, locate: Callable[[], str | None], tests_size_one: bool = False):
        self.region, self.point, self.locate, self.tests_size_one = region, point, locate, tests_size_one
        self.edge_guards: list[Guard] = []
        self.guards: list[Guard] = []
        self.proved: set[Expr] = set()
        # Where the tracer took a general path without asking: no guard, but worth a test on each side.
        self.assumed: dict[Expr, None] = {}
        self._verdicts: dict[tuple[Expr, Path, Domain | None], bool | None] = {}

    def verdict(self, condition: Expr, path: Path = (), data: Domain | None = None) -> bool | None:
        key = condition, path, data
        if key not in self._verdicts:
            region = self.region
            if data is not None:
                region = Domain(region.dims + data.dims, region.relations + data.relations)
            region = region.where(*(step for step in path if step.names <= set(region.names)))
            self._verdicts[key] = _constant_value(region, condition)
            if self._verdicts[key] is not None and data is None:
                self.proved.add(condition)
        return self._verdicts[key]

    def decide(self, question: Expr, path: Path = (), record: bool = True) -> Any:
        """The truth or the number that `question` has at our point."""
        path = tuple(step for step in path if step.names <= set(self.region.names))
        on_path = all(step.evaluate(self.point) for step in path)
        point = self.point if on_path or not self._reaches(path) else example(self.region.where(*path))
        value = question.evaluate(point)
        claim = (question if value else question.negated()) if question.is_condition else apply("==", question, value)
        if record and not self.verdict(claim, path):
            self.rely_on(apply("or", all_of(path).negated(), claim) if path else claim, str(claim))
        return value

    def rely_on(self, condition: Expr | None, text: str, location: str | None = None) -> None:
        is_edge = self.tests_size_one and condition is not None and says_above_one(condition)
        (self.edge_guards if is_edge else self.guards).append(Guard(condition, text, location or self.locate()))
        if condition is not None:
            self.region = self.region.where(condition)
            self._verdicts = {key: value for key, value in self._verdicts.items() if value is not None}
            self._verdicts[condition, (), None], self._verdicts[condition.negated(), (), None] = True, False

    def findings(self) -> Findings:
        return Findings(self.point, self.guards, len(self.proved), list(self.assumed), self.edge_guards)

    def _reaches(self, path: Path) -> bool:
        return not self.region.proves(all_of(path).negated(), thorough=False)


def says_above_one(claim: Expr) -> bool:
    if claim.op == "or":
        return says_above_one(claim.args[1])
    if claim.op not in OPPOSITE:
        return False
    left, right = (arg.value for arg in claim.args)
    return (claim.op, right) in (("!=", 1), (">", 1), (">=", 2)) or (left, claim.op) in ((1, "!="), (1, "<"), (2, "<="))


def _constant_value(region: Domain, condition: Expr) -> bool | None:
    region = region.linked_to(condition.names)
    try:
        if (somewhere := region.find(thorough=False)) is None:
            return None
        value = bool(condition.evaluate(somewhere))
    except UndecidedError:
        return None
    return value if region.proves(condition if value else condition.negated(), thorough=False) else None
