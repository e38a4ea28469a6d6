"""Private names of ExecuTorch's Python runtime."""

from typing import Any

from executorch.extension.pybindings import portable_lib

from exportpipe._upstream.patching import expect

expect(portable_lib, _threadpool_get_thread_count="...", _unsafe_reset_threadpool="...")


def constant_of(method: Any) -> Any:
    """The result of a method with no inputs. The public call prints an error for one that is no tensor."""
    method._method.execute()
    return method._method.get_outputs()[0]


def set_threads(count: int) -> None:
    """The runtime ignores `torch.set_num_threads`. Nothing that was loaded before may run after this."""
    if portable_lib._threadpool_get_thread_count() != count:
        portable_lib._unsafe_reset_threadpool(count)
