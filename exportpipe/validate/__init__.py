"""Samples, eager references, comparison and diagnosis. Knows no backend."""
