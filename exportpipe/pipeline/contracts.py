"""The contract of one target's artifact, which also depends on what its runtime can do. Imports no torch."""

from collections.abc import Mapping

from exportpipe.backends.base import backend_class
from exportpipe.capture.contracts import contract_for
from exportpipe.config.spec import Spec, Target
from exportpipe.findings import Captured
from exportpipe.runtime.contract import Contract


def target_contract(spec: Spec, target: Target, captured: Mapping[str, Captured]) -> Contract:
    return contract_for(spec, target, captured, backend_class(target.type)(target.options).writes_in_place)
