"""An inert `tensorrt`: any name exists and does nothing, which is enough for torch_tensorrt to import."""

import sys

__version__ = "11.4.0"


class _Inert(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(cls, name, member := _named(name))
        return member

    def __int__(cls):
        return 0


def _named(name):
    return _Inert(name, (), {"__init__": lambda self, *args, **kwargs: None})


def __getattr__(name):
    if name.startswith("_") or name in ("tensorrt_rtx", "plugin"):
        raise AttributeError(name)
    return globals().setdefault(name, _named(name))


tensorrt = sys.modules[__name__]
Dims = _named("Dims")
Dims.MAX_DIMS = 8
