"""Finds the artifacts of an earlier run, for `verify` to validate on this machine."""

import json
from pathlib import Path

from exportpipe.backends.base import Built
from exportpipe.capture.contracts import contract_for
from exportpipe.config.spec import Target
from exportpipe.files import copy_atomically
from exportpipe.findings import Audit, GuardRecord, Repair
from exportpipe.pipeline.building import artifact_names
from exportpipe.pipeline.output import OutputFolder
from exportpipe.pipeline.results import Build
from exportpipe.pipeline.workshop import Workshop
from exportpipe.problems import Problem, ProblemError, shown

_ADVICE = "build it with `exportpipe run`, and copy the whole output folder here"


def built_earlier(workshop: Workshop, target: Target, output: OutputFolder, folder: Path) -> Build:
    """The lowering cannot be audited again, so the files must be those that the report describes."""
    earlier = output.earlier.targets.get(target.name) if output.earlier else None
    if earlier is None or not earlier.artifacts:
        raise ProblemError(Problem("no-artifact", f"{shown(output.path)} has no report of a build", suggestion=_ADVICE))
    for name, digest in earlier.files.items():
        if output.digests.of_file(output.path / name) != digest:
            raise ProblemError(
                Problem("no-artifact", f"{name} is missing, or has changed since it was built", suggestion=_ADVICE)
            )
    copy_atomically({folder / Path(name).name: output.path / name for name in earlier.files})
    captured, names = workshop.captured(), artifact_names(target, list(workshop.spec.methods))
    wanted = json.loads(contract_for(workshop.spec, target, captured).text())
    with workshop.clean_worker(target.name) as worker:
        for method, name in names.items():
            text = worker.jobs.embedded_contract(target, folder / name) if (folder / name).exists() else "{}"
            found = json.loads(text) if text else wanted
            parts = [(found.get(key), wanted[key]) for key in ("dims", "relations", "options")]
            parts.append((found.get("methods", {}).get(method, {}).get("inputs"), wanted["methods"][method]["inputs"]))
            if any(theirs != ours for theirs, ours in parts):
                raise ProblemError(Problem("no-artifact", f"{name} was built for another config", suggestion=_ADVICE))
    audits = {
        method: Audit(
            guards=[GuardRecord(**guard) for guard in coverage["guards"] if guard["stage"] != "capture"],
            witnesses=coverage["witnesses"],
        )
        for method, coverage in earlier.coverage.items()
    }
    built = Built(earlier.details, planned_memory=earlier.planned_memory)
    return Build(
        captured,
        audits,
        built,
        [Repair(r["name"], r["location"], r["optimization"]) for r in earlier.repairs],
        names,
        earlier.notes,
    )
