"""`exportpipe completion`."""

from argparse import Namespace
from pathlib import Path

import shtab

from exportpipe.cli.arguments import parser


def main(arguments: Namespace) -> int:
    root = parser(lambda action: setattr(action, "complete", shtab.FILE) if action.type is Path else None)
    print(shtab.complete(root, arguments.shell))
    return 0
