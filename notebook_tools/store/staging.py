"""Holding back changes to registries while a notebook runs headless.

The notebook's kernel, and the commands that it starts, read and write copies. The process that runs the notebook then
applies the difference, or with `--check` only reports it. So a failed run changes nothing.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from notebook_tools.store.project import DATA_NAME

VARIABLE = "NOTEBOOK_TOOLS_STAGE"


@dataclass(frozen=True)
class Stage:
    """A folder of copies. Each registry that was edited has a subfolder with its `path`, `before` and `after`."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, registry: Path, replace: bool) -> "Stage":
        """Make a stage. `registry` becomes the default registry, and `replace` applies to every publication."""
        (folder / "settings.json").write_text(json.dumps({"registry": str(registry), "replace": replace}))
        return cls(folder)

    @classmethod
    def active(cls) -> "Stage | None":
        """The stage that this process runs on, if any."""
        folder = os.environ.get(VARIABLE)
        return cls(Path(folder)) if folder else None

    def setting(self, name: str) -> Any:
        """One of the settings that the stage was created with."""
        return json.loads((self.folder / "settings.json").read_text())[name]

    def place(self, registry: Path) -> Path:
        """The subfolder for a registry."""
        return self.folder / hashlib.sha256(os.fsencode(registry)).hexdigest()[:16]

    def saved_value(self, registry: Path, file: str) -> Path:
        """The path at which a saved value is held until the stage is applied."""
        return self.place(registry) / DATA_NAME / file

    def begin(self, registry: Path, text: str) -> Path:
        """Stage a copy of a registry, given its current text, unless there is one already. Returns the copy's path."""
        place = self.place(registry)
        if not (place / "after").exists():
            place.mkdir(exist_ok=True)
            (place / "path").write_bytes(os.fsencode(registry))
            (place / "before").write_bytes(text.encode())
            (place / "after").write_bytes(text.encode())
        return place / "after"

    def registries(self) -> list[Path]:
        """The registries that have staged copies."""
        return sorted(Path(os.fsdecode(file.read_bytes())) for file in self.folder.glob("*/path"))

    def record(self, registry: Path, names: list[str]) -> None:
        """Note that tools were published, whether or not they changed."""
        with (self.place(registry) / "published").open("a") as file:
            file.writelines(f"{name}\n" for name in names)

    def published(self, registry: Path) -> list[str]:
        """The names of the tools that `record` noted for a registry."""
        file = self.place(registry) / "published"
        return file.read_text().split() if file.exists() else []
