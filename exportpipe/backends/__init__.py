"""One backend per module or package. Each builds and loads artifacts, and knows nothing of validation."""
