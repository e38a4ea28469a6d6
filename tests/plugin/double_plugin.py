"""The entry point of a backend plug-in. As `check` imports it, it imports no torch."""

from exportpipe import BackendPlugin

OPTIONS = {"fault": {"type": "string", "default": "none"}, "from_size": {"type": "integer", "default": 0}}
DOUBLE = BackendPlugin("double_backend:Double", OPTIONS)
