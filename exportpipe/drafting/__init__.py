"""`init`: from a model and example inputs to a first config."""
