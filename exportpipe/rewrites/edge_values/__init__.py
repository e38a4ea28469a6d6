"""Ops whose kernel or usual decomposition departs from eager at zero, infinity, NaN or large numbers."""
