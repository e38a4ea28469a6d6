"""The artifacts of transformers that no optimisation was tuned on."""

from benchmarks import artifacts
from benchmarks.common import ROOT

ROWS = [
    ("distilbert", "forward", {"tokens": 128}, {"tokens": 384}),
    ("mpnet", "forward", {"tokens": 128}, {"tokens": 384}),
    ("roberta", "forward", {"tokens": 128}, {"tokens": 384}),
    ("vit", "forward", {"batch": 1}, {"batch": 4}),
]


def main() -> None:
    artifacts.main(ROWS, ROOT / "benchmarks" / "configs")
