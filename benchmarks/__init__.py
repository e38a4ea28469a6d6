"""Side-by-side measurements. `make bench` runs all; `make bench ONLY=pipeline` runs one group."""
