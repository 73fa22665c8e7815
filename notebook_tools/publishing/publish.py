"""Writing tools to a registry, and removing them."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from notebook_tools.core.errors import DefinitionError, ToolError, UnknownToolError, did_you_mean
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.publishing import republishing, status
from notebook_tools.publishing.candidate import Candidate
from notebook_tools.publishing.check.launch import run_check
from notebook_tools.publishing.check.messages import CheckJob, Stopped, Task
from notebook_tools.publishing.check.rounds import check, for_each
from notebook_tools.publishing.fingerprint import FingerprintContext
from notebook_tools.publishing.hidden import variables_of
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.publishing.report import Display, Publication, report
from notebook_tools.publishing.saving import Saver
from notebook_tools.publishing.sharing import group_of, older_names
from notebook_tools.publishing.tool_sources import Notebooks
from notebook_tools.store import notebooks
from notebook_tools.store.edits import is_edited_in
from notebook_tools.store.entry import Entry, RegistryError
from notebook_tools.store.registry_file import RegistryFile, RegistryPath, editing
from notebook_tools.store.staging import Stage
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool

_taken_up: dict[tuple[Path, str], list[Entry]] = {}
"""By registry and tool name, the published versions that were loaded here for editing."""


def note_loaded_for_editing(registry: Path, entry: Entry) -> None:
    """Note that a published tool was loaded here for editing: this notebook may publish over that version of it."""
    _taken_up.setdefault((registry, entry.name), []).append(entry)


def publish(
    tools: Sequence[Tool],
    registry: RegistryPath = None,
    replace: bool = False,
    *,
    freeze: Iterable[str] | None = None,
    recompute: Iterable[str] | None = None,
    verify: bool = True,
) -> str:
    """Publish all of the tools in one write, or none. Shows a report of what was done, and returns its text.

    The slow steps come before the lock, so that other publishers wait only for the write itself.
    """
    before, stage, display, text = RegistryFile.read(registry), Stage.active(), Display(), ""
    replace = replace or bool(stage and stage.setting("replace"))
    notebooks.current_notebook(afresh=True)
    for tool in tools:
        if isinstance(tool, PublishedTool) and tool.root == before.root:
            note_loaded_for_editing(before.path, tool.entry)
    try:
        with closing(Saver(before.root, before.entries.values())) as saver:
            histories = Notebooks()
            candidates = _planned(
                tools, before, _variable_names(freeze), _variable_names(recompute), verify, saver, histories
            )
            outcomes = _put_all(candidates, RegistryFile.read(before.path), replace)  # a name clash fails early
            pairs = zip(candidates, outcomes, strict=True)
            if due := [each for each, outcome in pairs if verify and each.is_due(is_unchanged=not outcome.changed)]:
                display.progress("")
                entries = before.entries | {each.tool.name: each.plan.entry for each in candidates}
                for candidate in due:
                    del entries[candidate.tool.name]
                check(due, list(entries.values()), saver, histories, display.progress)
            for candidate in candidates:
                candidate.conclude()
            with editing(before.path) as file:
                outcomes = _put_all(candidates, file, replace)
                saver.keep([outcome.entry for outcome in outcomes], stage.place(file.path) if stage else file.root)
        _record_publication(candidates, outcomes, file, stage)
        text = report(
            [dataclasses.replace(each, notes=list(_notes_on_older_tools(each, file))) for each in outcomes], file.path
        )
    finally:
        display.finish(text)
    return text


def checked_entry(tool: Tool, root: Path, saver: Saver) -> Entry:
    """The entry that publishing would write, for sending to another process with the values of `saver`."""
    file = RegistryFile.read(root)
    [candidate] = _planned([tool], file, None, None, True, saver, histories := Notebooks())
    if candidate.has_data:
        check([candidate], [], saver, histories)
    return candidate.plan.entry


def _variable_names(given: Iterable[str] | None) -> set[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise ToolError('`freeze` and `recompute` take the names of variables, in quotes: publish(freeze=["model"]).')
    return set(names)


def _planned(
    tools: Sequence[Tool],
    file: RegistryFile,
    freeze: set[str] | None,
    recompute: set[str] | None,
    verify: bool,
    saver: Saver,
    histories: Notebooks,
) -> list[Candidate]:
    asked = {*(freeze or ()), *(recompute or ())}
    if both := sorted((freeze or set()) & (recompute or set())):
        raise ToolError(f"`{both[0]}` is in both `freeze` and `recompute`. Keep it in one.")
    candidates = [Candidate(tool, file, freeze, recompute) for tool in tools]
    if not verify:
        for candidate in candidates:
            candidate.choices.is_checked = False
            candidate.account.not_compared.append("anything, as you asked with verify=False")
    for_each(candidates, lambda candidate: candidate.make_plan(saver, histories))
    used = {name for candidate in candidates if asked for name in candidate.names_used()}
    if unused := asked - used:
        name, listed = min(unused), ", ".join(sorted(used)) or "none"
        raise ToolError(
            f"Nothing that is being published uses a variable `{name}`.{did_you_mean(name, used)} It uses: {listed}."
        )
    return candidates


def _record_publication(
    candidates: Sequence[Candidate], outcomes: Sequence[Publication], file: RegistryFile, stage: Stage | None
) -> None:
    for outcome in outcomes:
        status.note_publication(file.path, outcome.entry.name)
        if (file.path, outcome.entry.name) in _taken_up:
            note_loaded_for_editing(file.path, outcome.entry)
    if stage:
        stage.record(file.path, [outcome.entry.name for outcome in outcomes])
    elif notebook := notebooks.notebook_name(file.root):
        notebooks.remember_publisher(file.root, notebook)
    for candidate in candidates:
        catalogue.announce(candidate.tool)


def _notes_on_older_tools(outcome: Publication, file: RegistryFile) -> Iterator[str]:
    """A note for each tool of the same notebook that was published with other values of this tool's variables."""
    entry, scope = outcome.entry, republishing.notebook_setup(outcome.entry)
    peers = [each for each in file.entries.values() if scope and republishing.notebook_setup(each) == scope]
    together = group_of(entry, peers) if outcome.changed and len(peers) < 200 else peers
    for other in (each for each in peers if each not in together):
        if names := older_names(entry, other):
            listed = ", ".join(f"`{name}`" for name in names)
            yield f"{other.name} keeps {listed} as it was published with. Publish it again to have the two share."


def publish_drafts() -> None:
    """Publish every tool that was made in this process."""
    if drafts := catalogue.drafts():
        publish(list(drafts.values()))


def _put_all(candidates: Sequence[Candidate], file: RegistryFile, replace: bool) -> list[Publication]:
    """Put each candidate's entry into `file`, in memory. Raises if a name belongs to another notebook's tool."""
    here = notebooks.notebook_name(file.root)
    taken = variables_of(file.entries.values())
    taken |= {v.injection.env for each in candidates for v in each.plan.hidden if v.injection.env and not v.made_up}
    planned = {
        each.tool.name: republishing.succeeding(each.plan, file.entries.get(each.tool.name), taken)
        for each in candidates
    }
    outcomes, everything = [], list((file.entries | planned).values())
    for candidate in candidates:
        earlier, entry = file.entries.get(candidate.tool.name), planned[candidate.tool.name]
        if (
            earlier
            and earlier.setup != entry.setup
            and all(_is_stored_under_setup(each, earlier.setup, file) for each in group_of(entry, everything))
        ):
            entry = earlier  # it would share with the same tools as before
        notebook = here if earlier is None else _notebook_after(entry, earlier, here, file, replace)
        entry = earlier if earlier and entry.same_tool(earlier) else entry
        stored = file.put(dataclasses.replace(entry, notebook=notebook))
        outcomes.append(Publication(stored, earlier, candidate.plan, candidate.account))
    return outcomes


def _is_stored_under_setup(entry: Entry, setup: str | None, file: RegistryFile) -> bool:
    """Whether the file already has this entry, except that there its set-up is named `setup`."""
    return entry.name in file.entries and dataclasses.replace(entry, setup=setup).same_tool(file.entries[entry.name])


def _notebook_after(entry: Entry, earlier: Entry, here: str | None, file: RegistryFile, replace: bool) -> str | None:
    """The notebook that a tool belongs to once it is published from `here`. Raises if another notebook owns it."""
    owner = earlier.notebook
    if owner is not None and owner != here and notebooks.was_renamed(file.root, owner):
        return here
    if republishing.is_same_code(entry, earlier) or (
        owner is not None and notebooks.is_running_headless(file.root, owner)
    ):
        return owner
    if is_edited_in(file.root, here, earlier) or any(
        map(earlier.same_tool, _taken_up.get((file.path, entry.name), ()))
    ):
        return here or owner
    if earlier.module is not None and earlier.module == entry.module:
        return owner
    foreign = owner != here if owner is not None else earlier.module
    if foreign and not replace:
        raise RegistryError(
            f"{file.path.name} has a different tool named {entry.name!r}, from {owner or earlier.module}. "
            "Give this one another name, or take that one's place with publish(replace=True)."
        )
    return here


def unpublish(names: Sequence[str], registry: RegistryPath = None) -> None:
    """Remove all of the named tools, or none if one of them is not published."""
    _check_published(names, RegistryFile.read(registry))
    with editing(registry) as file:
        _check_published(names, file)
        for name in set(names):
            file.remove(name)
    for name in names:
        if draft := catalogue.find(name):
            catalogue.announce(draft)


def _check_published(names: Sequence[str], file: RegistryFile) -> None:
    for name in names:
        if name not in file.entries:
            raise UnknownToolError(f"{file.path}: {no_such_tool(name, file.entries)}")


def refresh(registry: RegistryPath = None, *, write: bool = True) -> list[tuple[Path, str, Entry, Entry]]:
    """Store the schemas that hand-edited sources now give. Returns the registry, name, old and new entry of each."""
    before = RegistryFile.read(registry)
    stored = [entry for entry in before.entries.values() if entry.source is not None]
    changed = [(old, new) for old, new in zip(stored, _loaded_afresh(stored, before.root), strict=True) if new != old]
    if write and changed:
        with editing(before.path) as file:
            for old, new in changed:
                if file.entries.get(old.name) == old:  # not published again meanwhile
                    file.put(new)
    return [(before.path, old.name, old, new) for old, new in changed]


def _loaded_afresh(entries: Sequence[Entry], root: Path) -> list[Entry]:
    """The entries with the schemas that their code gives in a fresh process."""
    loaded = {}
    for runtime in dict.fromkeys(entry.runtime for entry in entries):
        tasks = [Task(each, FingerprintContext(str(root), str(root))) for each in entries if each.runtime == runtime]
        job = CheckJob(str(root), tasks, {}, {})
        found = run_check(job, has_network=True)
        if isinstance(found, Stopped):
            raise DefinitionError(f"A fresh process ended with status {found.status} as the tools were loaded.")
        for task, finding in zip(tasks, found, strict=True):
            if finding.entry is None:
                errors = (run.error for run in (*finding.statements.values(), finding.load) if run.error)
                raise DefinitionError(
                    f"Tool {task.entry.name!r} does not load in a fresh process. {mask_source(next(errors))}"
                )
            loaded[task.entry.name] = finding.entry
    return [loaded[entry.name] for entry in entries]
