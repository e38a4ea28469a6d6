"""Repairs and optimisations, one per file. `catalog` lists them; `rewrite` defines one."""
