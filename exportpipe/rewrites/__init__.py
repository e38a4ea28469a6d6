"""Repairs and optimisations, one per file. `config/repairs.py` lists them; `rewrite` defines one."""
