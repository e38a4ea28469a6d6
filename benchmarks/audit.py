"""What the audit adds to a cold run, against the same run with the audit cut out."""

from functools import partial

from benchmarks.common import EXPORTPIPE, OUT, PRETRAINED, ROOT, execute, in_turns, show

# The product has no switch for this. Every process of the run loads it as `sitecustomize`.
WITHOUT_AUDIT = """
from exportpipe.shapes import cover

def first_attempt_only(domain, start, attempt, worth_attempting):
    return cover.Cover([cover.Cell(domain, start, attempt(domain, start, None)[0], None)])

cover.cover = first_attempt_only
from exportpipe import findings
from exportpipe.capture import records
records.audit_of = lambda *_: findings.Audit()
"""


def main() -> None:
    (folder := OUT / "without_audit").mkdir(parents=True, exist_ok=True)
    (folder / "sitecustomize.py").write_text(WITHOUT_AUDIT)
    rows = []
    for config in (ROOT / "configs" / "audio.yaml", PRETRAINED / "minilm.yaml"):
        command = [*EXPORTPIPE, "run", config, "--force", "--target", "pt2", "--target", "executorch", "--out", folder]
        without, audited = in_turns(
            5, partial(execute, "env", f"PYTHONPATH={folder}", *command), partial(execute, *command)
        )
        rows.append([config.stem, f"{without:.2f} s", f"{audited:.2f} s", f"{audited / without - 1:+.1%}"])
    show("The audit: follow-up traces and their samples", ["config", "without", "with", "added"], rows)
