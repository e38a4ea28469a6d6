"""YAML to a frozen Spec, with the file and line of every key. Imports no torch and runs no user code."""
