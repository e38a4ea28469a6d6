"""A copy of the user's files on a node. Each lies at its own absolute path below one root, so relative paths hold."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from exportpipe.config.spec import Reference, Spec, references_in
from exportpipe.pipeline.shipping import Shipment, resolved


@dataclass(frozen=True)
class Mirror:
    root: Path

    def path(self, original: Path) -> Path:
        return self.root.joinpath(*original.parts[1:])

    def fill(self, shipment: Shipment, content_of: Callable[[Path], bytes]) -> None:
        for folder in shipment.folders:
            self.path(folder).mkdir(parents=True, exist_ok=True)
        for file, mode in shipment.files.items():
            self.path(file).write_bytes(content_of(file))
            self.path(file).chmod(mode)
        for link, destination in shipment.links.items():
            self.path(link).symlink_to(self.path(destination))

    def spec(self, spec: Spec) -> Spec:
        """The spec, naming the copies."""
        moved = {id(reference): self._reference(reference) for reference in references_in(spec)}
        return replace(copy.deepcopy(spec, moved), path=self.path(spec.path))

    def restored(self, text: str) -> str:
        """The text, naming the originals."""
        return text.replace(str(self.root), "")

    def _reference(self, reference: Reference) -> Reference:
        prefix = str(self.root) * os.path.isabs(resolved(reference.text) or "")
        return replace(reference, text=prefix + reference.text, folder=self.path(reference.folder))
