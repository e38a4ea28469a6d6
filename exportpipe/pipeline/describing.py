"""Puts what the stages found into a target's report."""

from dataclasses import asdict, replace
from typing import Any

from exportpipe.config.spec import Spec, Target
from exportpipe.pipeline.contracts import target_contract
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.sampling import Samples
from exportpipe.report.model import TargetReport
from exportpipe.shapes.sampling import unique
from exportpipe.validate.plan import is_exhaustive
from exportpipe.validate.samples import Outcome, References, is_extreme


def describe_build(report: TargetReport, spec: Spec, target: Target, build: Build) -> None:
    repairs = [repair for captured in build.captured.values() for repair in captured.repairs] + build.repairs
    report.repairs = [asdict(repair) for repair in dict.fromkeys(repairs)]
    report.details, report.planned_memory, report.notes = (
        build.built.details,
        build.built.planned_memory,
        [*build.notes],
    )
    contract = target_contract(spec, target, build.captured)
    for name, captured in build.captured.items():
        audits = captured.audit, build.audits[name]
        open_regions = [gap.region for gap in audits[1].gaps if is_exhaustive(gap.region, captured.work)]
        report.methods[name] = asdict(contract.methods[name])
        report.coverage[name] = {
            "shapes": spec.methods[name].domain.count(),
            "tested": 0,
            "proved": not any(audit.gaps for audit in audits),
            "conditions_proved": sum(audit.proved for audit in audits),
            "traces": captured.audit.traces,
            "guards": [asdict(guard) for audit in audits for guard in audit.guards],
            "witnesses": unique(
                [*audits[1].witnesses, *(point for region in open_regions for point in region.points())]
            ),
        }


def describe_samples(report: TargetReport, outcomes: list[Outcome], references: References) -> None:
    for outcome in _one_per_long_series(outcomes):
        sample = outcome.episode[-1]
        row: dict[str, Any] = {
            "method": sample.method,
            "dims": sample.dims,
            "values": sample.values,
            "origin": sample.origin,
        }
        row |= {"status": "failed" if outcome.fault else "passed", "max_abs_error": outcome.max_abs_error}
        optional: dict[str, Any] = {"tolerance_used": outcome.tolerance_used, "sqnr": outcome.sqnr}
        optional |= {"accepted_as": outcome.accepted_as, "ahead": sample.ahead or None}
        optional |= {"extreme": is_extreme(outcome.episode) or None}
        optional |= {"call": len(outcome.episode)} if len(outcome.episode) > 1 else {}
        report.samples.append(row | {key: value for key, value in optional.items() if value is not None})
    for name, coverage in report.coverage.items():
        coverage["tested"] = len(unique(row["dims"] for row in report.samples if row["method"] == name))
    for (method, op, text, location), sizes in references.sizes_seen.items():
        if len(sizes) > 1 or text in ("result", "result.shape[0]"):
            row = {"method": method, "op": op, "size": text, "location": location, "min": min(sizes), "max": max(sizes)}
            report.data_sizes.append(row | {"seen": sorted(sizes)[:32]})


def describe_blind_spots(report: TargetReport, outcomes: list[Outcome], samples: Samples) -> None:
    """What the samples of a target that passed could not show."""
    for method, coverage in report.coverage.items():
        of_method = f" of `{method}`" if len(report.coverage) > 1 else ""
        sides = samples.sides_not_run.get(method, [])
        constant = [name for name in report.methods[method]["outputs"] if (method, name) not in samples.varying]
        coverage |= {"sides_not_run": [*map(asdict, sides)], "constant_outputs": constant}
        report.notes += [
            f"The {str(side.taken).lower()} side of the branch at {side.location} never ran: no input was found that"
            " takes it. Give one under `data`."
            for side in sides
        ]
        report.notes += [
            f"`{name}`{of_method} was empty or constant on every sample, so its comparison proves nothing."
            " Give real inputs under `data`."
            for name in constant
        ]
    if ties := sum(outcome.accepted_as == "tie" and not is_extreme(outcome.episode) for outcome in outcomes):
        report.notes.append(
            f"{ties} of {len(outcomes)} samples prove nothing: eager's own result turns on rounding there."
        )


def _one_per_long_series(outcomes: list[Outcome]) -> list[Outcome]:
    """Its last call stands for it, with the worst errors of them all."""
    series = [outcome for outcome in outcomes if outcome.episode[-1].origin == "long series"]
    if not series:
        return outcomes
    last = replace(
        series[-1],
        max_abs_error=max((o.max_abs_error for o in series if o.max_abs_error is not None), default=None),
        tolerance_used=max((o.tolerance_used for o in series if o.tolerance_used is not None), default=None),
    )
    return [*(outcome for outcome in outcomes if outcome.episode[-1].origin != "long series"), last]
