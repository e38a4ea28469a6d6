"""The model, its inputs, the flat wrapper, checks, tracing and the audit of guards."""
