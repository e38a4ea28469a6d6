"""The Report, and one renderer per format. Imports no torch."""
