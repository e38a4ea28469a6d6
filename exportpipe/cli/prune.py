"""`exportpipe prune`."""

from argparse import Namespace
from pathlib import Path

from exportpipe.pipeline.cache import Cache
from exportpipe.problems import in_bytes, shown


def main(arguments: Namespace) -> int:
    most_bytes = None if arguments.max_gb is None else int(arguments.max_gb * 1e9)
    freed = Cache(arguments.cache_dir, Path.cwd()).prune(arguments.days * 86_400, most_bytes)
    print(f"freed {in_bytes(freed)} in {shown(arguments.cache_dir)}")
    return 0
