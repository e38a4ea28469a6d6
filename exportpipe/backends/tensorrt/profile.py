"""Turns dims into TensorRT's min/opt/max shapes. Imports no torch."""

from typing import NamedTuple

from exportpipe.problems import Problem, ProblemError
from exportpipe.runtime.contract import Contract
from exportpipe.shapes.advice import advice_to_exclude
from exportpipe.shapes.cover import Guard
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, apply, describe
from exportpipe.shapes.sampling import typical


class Shapes(NamedTuple):
    """One input's entry in a profile."""

    min: list[int]
    opt: list[int]
    max: list[int]

    def covering(self, sizes: list[Expr | None], domain: Domain) -> Shapes:
        """Widened to hold these sizes at every legal point. An axis whose size is None stays as it is."""
        low, high = list(self.min), list(self.max)
        for axis, size in enumerate(sizes):
            if size is not None:
                least, greatest = domain.extent(size)
                low[axis], high[axis] = min(low[axis], least), max(high[axis], greatest)
        return Shapes(low, self.opt, high)


def profile_of(contract: Contract, method: str) -> dict[str, Shapes]:
    """By input. Each axis spans its legal sizes, and all `opt` shapes come from one legal point."""
    domain, usual, profile = contract.domain, typical(contract.domain), {}
    for declared in contract.methods[method].inputs:
        # A Python int arrives as a scalar tensor.
        sizes = [] if declared.int else declared.sizes
        extents = [domain.extent(size) for size in sizes]
        opt = [size.evaluate(usual) for size in sizes]
        profile[declared.name] = Shapes([low for low, _ in extents], opt, [high for _, high in extents])
    return profile


def as_data(profile: dict[str, Shapes]) -> dict[str, dict[str, list[int]]]:
    return {name: shapes._asdict() for name, shapes in profile.items()}


def require_no_empty_inputs(contract: Contract, method: str) -> None:
    for declared in contract.methods[method].inputs:
        for size in () if declared.int else declared.sizes:
            if size.names and (point := contract.domain.find(apply("<", size, 1))) is not None:
                message = f"Torch-TensorRT's profiles start at size 1, which leaves out {describe(point)}"
                advice = advice_to_exclude(Guard(apply(">=", size, 1), ""), contract.domain)
                raise ProblemError(Problem("range-narrowed", message, None, point, advice, method))
