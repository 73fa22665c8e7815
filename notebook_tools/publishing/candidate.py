"""A tool that is being published, with the state that is kept from one round of the check to the next."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing import republishing
from notebook_tools.publishing.hidden import StoredValue, held_secrets, known_secrets
from notebook_tools.publishing.literals import inside
from notebook_tools.publishing.plan import Plan, plan
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.publishing.saved import FILE_NAME, file_hash
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.choices import Choices
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store.entry import InputFile
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.tools.tool import Tool

_NOT_DATA = (".db", ".duckdb", ".ddb", ".sqlite", ".sqlite3", ".wal", ".py", ".pyc")
"""Suffixes of files that are not recorded as a tool's inputs: databases change all the time, and code is in git."""


@dataclass
class Account:
    """What the check did for one tool, for the report.

    Attributes:
        compared: What was found to be the same.
        not_compared: What was not looked at, each with the reason.
        notes: What else the author should know.
        load_seconds: How long the tool took to load; None if it was not loaded.
    """

    compared: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    load_seconds: float | None = None


class Candidate:
    """A tool that is being published, the choices for slicing it, and its current plan.

    Args:
        freeze: None for the names that it was last published with, less those in `recompute`. Likewise `recompute`.

    Attributes:
        opened: The files that the check saw it read.
        unchecked: The values that differed in the check for a good reason, with that reason.
    """

    plan: Plan

    def __init__(
        self, tool: Tool, file: RegistryFile, freeze: set[str] | None = None, recompute: set[str] | None = None
    ) -> None:
        self.tool, self.file, self.root = tool, file, file.root
        self.earlier = earlier = file.entries.get(tool.name)
        if freeze is None:
            freeze = set(earlier.freeze if earlier else ()) - (recompute or set())
        if recompute is None:
            recompute = set(earlier.recompute if earlier else ()) - freeze
        self.choices, self.account = Choices(set(freeze), set(recompute)), Account()
        self.opened: set[Path] = set()
        self.unchecked: dict[str, str] = {}
        self._first_recipe_and_source: tuple[str, str | None] | None = None

    def make_plan(self, saver: Saver | None, notebooks: Notebooks) -> None:
        """Set `plan` from the current choices. Without a `saver`, nothing is saved."""
        tool = self.tool
        if isinstance(tool, PublishedTool):
            if not tool.edited and (tool.root == self.root or tool.entry.source is not None):
                self.plan = Plan(tool.entry, [StoredValue(injection) for injection in tool.entry.inject])
                if saver is not None and tool.root != self.root:
                    saver.borrow(tool.entry, tool.root)
                return
            tool = tool.load()
        self.plan = plan(tool, self.root, self.choices, saver, notebooks)
        entry, module = self.plan.entry, self.plan.module
        if self.choices.in_folder:
            entry = replace(entry, folder=inside(Path.cwd(), self.root))
        if module is not None:
            recipe, source = self._first_recipe_and_source = self._first_recipe_and_source or (
                module.recipe,
                entry.source,
            )
            entry = replace(entry, recipe=recipe) if module.groups or entry.source != source else entry
        if setup := republishing.setup_of(self.plan, self.file):
            entry = replace(entry, setup=f"{setup}.{entry.name}" if self.choices.apart else setup)
        self.plan.entry = entry

    @property
    def has_data(self) -> bool:
        """Whether its code has saved values, or a statement that does more than define something or give a literal."""
        module = self.plan.module
        return module is not None and any(
            [module.groups, *(s.body.calls or s.body.changes for s in module.steps.values())]
        )

    def is_due(self, *, is_unchanged: bool) -> bool:
        """Whether it needs the check. An unchanged tool with no data and no trial calls does not."""
        return not is_unchanged or self.has_data or bool(self.tool.trials.latest)

    def names_used(self) -> set[str]:
        """The variables and hidden arguments that can be frozen or recomputed."""
        names = {each.name for each in self.plan.entry.inject}
        if self.plan.module is None:
            return names
        slicer = self.plan.module.slicer
        behind = {other for name in slicer.values for step in slicer.whole_trace(name) for other in step.outputs}
        return names | {name for name in {*slicer.values, *behind} if not objects.is_code(slicer.live.get(name, type))}

    def masked(self, text: str) -> str:
        """Text from the check's process, with secrets masked and the project's root removed."""
        held = [] if isinstance(self.tool, PublishedTool) else held_secrets(self.tool)
        read = [each for name in self.plan.entry.variables for each in secrets_in(name, os.environ.get(name, ""))]
        among = self.plan.module.secrets if self.plan.module else []
        secrets = [*held, *read, *among, *known_secrets(self.root), *secrets_in("", text)]
        return mask(text, secrets).replace(os.path.join(self.root, ""), "")

    def conclude(self) -> None:
        """Complete the entry after any check: record its input files, drop unused `freeze` and `recompute` names."""
        entry = self.plan.entry
        if self.plan.module is not None and (entry.freeze or entry.recompute):
            used = self.names_used()
            entry = replace(
                entry,
                freeze=tuple(name for name in entry.freeze if name in used),
                recompute=tuple(name for name in entry.recompute if name in used),
            )
        files = self._files()
        self.plan.entry = replace(entry, files=files) if files or self.account.load_seconds is not None else entry

    def _files(self) -> tuple[InputFile, ...]:
        """The project's files that its values come from, as they are now."""
        read, snapshots, module = set(self.opened), set[Path](), self.plan.module
        if module is not None:
            slicer, kept = module.slicer, list(module.steps.values())
            behind = [step for group in module.groups for name in group for step in slicer.whole_trace(name)]
            snapshots = slicer.files(behind) | (read if behind and not slicer.sources(kept) else set())
            read |= slicer.files(kept)
        files = {name: file for file in read | snapshots if (name := inside(file, self.root)) and _is_data(name, file)}
        return tuple(
            InputFile(name, file_hash(file), file in snapshots or None) for name, file in sorted(files.items())
        )


def _is_data(name: str, file: Path) -> bool:
    parts = name.split("/")
    is_local = any(part.startswith(".") or part == "site-packages" for part in parts)
    is_ours = name == "tools.toml" or FILE_NAME.fullmatch(parts[-1])
    return file.is_file() and not (is_local or is_ours) and file.suffix not in _NOT_DATA
