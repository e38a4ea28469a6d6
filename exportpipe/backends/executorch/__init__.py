"""ExecuTorch: one `.pte` for all methods."""
