"""The contract that travels in an artifact, and the loader that enforces it."""
