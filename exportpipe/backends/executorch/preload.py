"""Imported once by the server, so that no worker has to."""

from exportpipe._upstream.startup import import_executorch

import_executorch()

import exportpipe.backends.executorch.lowering  # noqa: E402, F401
import exportpipe.backends.executorch.xnnpack  # noqa: E402, F401
