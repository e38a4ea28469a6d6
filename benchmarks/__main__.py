import sys
from importlib import import_module

GROUPS = ("pipeline", "audit", "loader", "artifacts", "untuned")

for group in sys.argv[1:] or GROUPS:
    if group not in GROUPS:
        sys.exit(f"no benchmark `{group}`; choose from {', '.join(GROUPS)}")
    import_module(f"benchmarks.{group}").main()
