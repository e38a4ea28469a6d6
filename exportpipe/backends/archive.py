"""The contract as an extra file in a `.pt2` archive, where `torch.export.load(extra_files=...)` finds it."""

import zipfile
from pathlib import Path

CONTRACT_FILE = "exportpipe.json"


def embed(path: Path, contract: str) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        root = archive.namelist()[0].partition("/")[0]
        archive.writestr(zipfile.ZipInfo(f"{root}/extra/{CONTRACT_FILE}"), contract)


def embedded(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.endswith(f"/extra/{CONTRACT_FILE}"))
        return next((archive.read(name).decode() for name in names), None)
