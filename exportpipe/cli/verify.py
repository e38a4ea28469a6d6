"""`exportpipe verify`."""

from argparse import Namespace

from exportpipe.cli.run import run_and_print


def main(arguments: Namespace) -> int:
    return run_and_print(arguments, None, None, verify=True)
