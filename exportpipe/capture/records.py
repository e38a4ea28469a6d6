"""Turns a finished cover into the audit that is reported and tested. Imports no torch."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from exportpipe.findings import Audit, GuardRecord
from exportpipe.shapes.cover import Cover, Guard
from exportpipe.shapes.ledger import Findings
from exportpipe.shapes.sampling import example, largest, smallest, unique
from exportpipe.shapes.search import UndecidedError


def audit_of(
    stage: str, covered: Cover[Any], ledgers: Sequence[Findings], joined: Collection[Guard | None] = ()
) -> Audit:
    audit = Audit(proved=ledgers[0].proved, traces=len(covered.cells), gaps=covered.gaps)
    outcomes = {cell.cause: ("harmless", smallest(cell.region)) for cell in reversed(covered.cells)}
    outcomes |= {guard: ("joined", outcomes[guard][1]) for guard in joined}
    for guard in covered.guards:
        gap = next((gap for gap in covered.gaps if gap.cause == guard), None)
        outcome, witness = ("tested", gap.point) if gap else outcomes.get(guard, ("holds", None))
        audit.guards.append(GuardRecord(stage, guard.text, outcome, guard.location, witness))
    if len(covered.cells) > 1:
        ends = [end(cell.region) for end in (smallest, largest) for cell in covered.cells]
        audit.witnesses = unique([*ends, *(cell.point for cell in covered.cells)])
    region = covered.cells[0].region
    for guard in ledgers[0].edge_guards:
        with suppress(UndecidedError):
            if guard.condition and (edge := region.where(guard.condition.negated())).find() is not None:
                audit.witnesses += (points := [smallest(edge), example(edge), largest(edge)])
                audit.guards.append(GuardRecord(stage, guard.text, "tested", guard.location, points[0]))
    audit.assumed = list(dict.fromkeys(condition for ledger in ledgers for condition in ledger.assumed))
    return audit
