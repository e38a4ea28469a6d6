"""Picks calls just outside the contract, to learn whether a stock runtime would refuse them. Imports no torch."""

from collections.abc import Iterator

from exportpipe.runtime.contract import ContractError, MethodContract
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes
from exportpipe.shapes.sampling import nearest, smallest
from exportpipe.validate.samples import Probe


def probes_of(method: str, contract: MethodContract, domain: Domain) -> list[Probe]:
    """Other dims stay small, so that a runtime's limit on the dim in question is what gets tested."""
    probes = []
    for description, dims, sizes in _candidates(contract, domain):
        try:
            contract.dims_of(domain, sizes)
        except ContractError:
            if all(size >= 0 for shape in sizes for size in shape):
                probes.append(Probe(method, description, sizes, dims))
    return probes


def _candidates(contract: MethodContract, domain: Domain) -> Iterator[tuple[str, Sizes, list[list[int]]]]:
    base = nearest(domain, {dim: max(size, 2) for dim, size in smallest(domain).items()})

    def sizes_at(dims: Sizes) -> list[list[int]]:
        return [[size.evaluate(dims) for size in declared.sizes] for declared in contract.inputs]

    for dim in (dim for dim in domain.dims if dim.name not in domain.definitions):
        outside = {"below min": dim.sizes[0] - dim.multiple_of, "above max": dim.sizes[-1] + dim.multiple_of}
        outside |= {"off the multiple": dim.sizes[0] + 1} if dim.multiple_of > 1 else {}
        for reason, size in outside.items():
            dims = base | {dim.name: size}
            dims |= {name: definition.evaluate(dims) for name, definition in domain.definitions.items()}
            yield f"{dim.name} {size}, {reason}", dims, sizes_at(dims)
    seen: dict[Expr, int] = {}
    for index, declared in enumerate(contract.inputs):
        for axis, shared in enumerate(declared.sizes):
            seen[shared] = seen.get(shared, 0) + 1
            if shared.names and seen[shared] == 2:
                sizes = sizes_at(base)
                sizes[index][axis] += 1
                yield f"{shared} unequal: one more in {declared.name}", base, sizes
