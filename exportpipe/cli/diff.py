"""`exportpipe diff`."""

from argparse import Namespace

from exportpipe.cli.terminal import printable
from exportpipe.report.comparing import changes
from exportpipe.report.model import read_report


def main(arguments: Namespace) -> int:
    found = changes(read_report(arguments.old), read_report(arguments.new))
    for change in sorted(found, key=lambda change: not change.is_regression):
        print(printable(f"{'REGRESSION' if change.is_regression else 'changed':10}  {change.text}"))
    if not found:
        print("no change")
    return int(any(change.is_regression for change in found))
