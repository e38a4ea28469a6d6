"""Jobs, worker processes, the cache and executors. The parent process imports no torch."""
