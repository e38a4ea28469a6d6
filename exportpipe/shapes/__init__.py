"""Expressions over sizes, the domain of legal sizes, and proofs over it. Imports no torch."""
