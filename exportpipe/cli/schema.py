"""`exportpipe schema`."""

from argparse import Namespace

from exportpipe.config.schema import SCHEMAS


def main(arguments: Namespace) -> int:
    print((SCHEMAS / "exportpipe.schema.json").read_text(), end="")
    return 0
