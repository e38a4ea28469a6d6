"""Puts what the stages found into a target's report."""

from dataclasses import asdict
from typing import Any

from exportpipe.capture.contracts import method_contract
from exportpipe.config.spec import Spec
from exportpipe.pipeline.results import Build
from exportpipe.report.model import TargetReport
from exportpipe.shapes.sampling import unique
from exportpipe.validate.plan import is_exhaustive
from exportpipe.validate.samples import Outcome, References


def describe_build(report: TargetReport, spec: Spec, build: Build) -> None:
    repairs = [repair for captured in build.captured.values() for repair in captured.repairs] + build.repairs
    report.repairs = [asdict(repair) for repair in dict.fromkeys(repairs)]
    report.details, report.planned_memory, report.notes = (
        build.built.details,
        build.built.planned_memory,
        [*build.notes],
    )
    written = {buffer for captured in build.captured.values() for buffer in captured.writes}
    for name, captured in build.captured.items():
        audits = captured.audit, build.audits[name]
        open_regions = [gap.region for gap in audits[1].gaps if is_exhaustive(gap.region, captured.work)]
        report.methods[name] = asdict(method_contract(spec.methods[name], captured, written))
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
    for outcome in outcomes:
        sample = outcome.episode[-1]
        row: dict[str, Any] = {
            "method": sample.method,
            "dims": sample.dims,
            "values": sample.values,
            "origin": sample.origin,
        }
        row |= {"status": "failed" if outcome.fault else "passed", "max_abs_error": outcome.max_abs_error}
        optional = {"tolerance_used": outcome.tolerance_used, "sqnr": outcome.sqnr}
        optional |= {"call": len(outcome.episode)} if len(outcome.episode) > 1 else {}
        report.samples.append(row | {key: value for key, value in optional.items() if value is not None})
    for name, coverage in report.coverage.items():
        coverage["tested"] = len(unique(row["dims"] for row in report.samples if row["method"] == name))
    for (method, op, text, location), sizes in references.sizes_seen.items():
        if len(sizes) > 1 or text in ("result", "result.shape[0]"):
            row = {"method": method, "op": op, "size": text, "location": location, "min": min(sizes), "max": max(sizes)}
            report.data_sizes.append(row | {"seen": sorted(sizes)[:32]})
