"""Running a notebook without a browser, to publish its tools."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import require
from notebook_tools.core.masking import mask
from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing.hidden import known_secrets
from notebook_tools.publishing.report import REPORT
from notebook_tools.store import notebooks, staging
from notebook_tools.store.entry import Entry, RegistryError
from notebook_tools.store.project import REGISTRY_NAME, data_dir, project_root
from notebook_tools.store.registry_file import RegistryFile, editing, read_text, registry_path
from notebook_tools.store.staging import Stage
from notebook_tools.store.toml_text import MERGE_MARKER, line_at

_PUBLISH_ALL = "__import__('notebook_tools.publishing.publish').publishing.publish.publish_drafts()"


@dataclass(frozen=True)
class PublishOptions:
    """How to publish a notebook: the options of `notebook-tools publish`."""

    registry: str | None = None
    every_tool: bool = False
    check: bool = False
    replace: bool = False
    kernel: str | None = None
    timeout: int | None = None


@dataclass(frozen=True)
class EntryChange:
    """One tool's entry before and after a run. None stands for no entry.

    Attributes:
        by_recipe: Compare saved values by the code and the files that made them, and not by their bytes.
    """

    registry: Path
    name: str
    before: Entry | None
    after: Entry | None
    by_recipe: bool = False

    @property
    def status(self) -> str:
        """`added`, `removed`, `changed` or `unchanged`."""
        if self.before is None or self.after is None:
            return "added" if self.after else "removed"
        is_same = self.after.same_recipe if self.by_recipe else self.after.same_tool
        return "unchanged" if is_same(self.before) else "changed"

    @property
    def version(self) -> int:
        """The tool's version after the change. It rises by one, however often the run published the tool."""
        return self.before.version + (self.status == "changed") if self.before else 1


def publish_notebook(path: Path, how: PublishOptions, progress: Callable[[str], None]) -> list[EntryChange]:
    """Run a notebook, and only if all of it succeeds, change the registry as it did. Its file is not touched."""
    notebook = read_notebook(path)
    registry = registry_path(how.registry) if how.registry else _registry_of(path.resolve())
    RegistryFile.read(registry)  # a broken registry is reported before the run, not after it
    if how.every_tool:
        notebook.cells.append(require("nbformat", "notebook").v4.new_code_cell(_PUBLISH_ALL))
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage.create(Path(folder), registry, how.replace)
        _execute(notebook, path, how, stage, progress)
        changes = {registry: _changes(stage, registry, how.check) for registry in stage.registries()}
        if not any(changes.values()):
            advice = "Write one under %%tool or @tool." if how.every_tool else "Call publish() in it, or add --all."
            raise ToolError(f"{path} {'defines' if how.every_tool else 'publishes'} no tool. {advice}")
        for registry, of_registry in () if how.check else changes.items():
            _apply(of_registry, registry, stage)
    return [change for of_registry in changes.values() for change in of_registry]


def read_notebook(path: Path) -> Any:
    """A notebook in the current format, or an error that says why the file is not one."""
    nbformat = require("nbformat", "notebook")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ToolError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text, which a notebook must be. Save it again from Jupyter.") from None
    if marker := MERGE_MARKER.search(text):
        raise ToolError(f"{path}, line {line_at(text, marker.start())}: this is a merge marker. Resolve the conflict.")
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4).cells
        return nbformat.v4.new_notebook(cells=[_to_run(cell, number) for number, cell in enumerate(cells, 1)])
    except nbformat.reader.NotJSONError as error:  # its own message quotes the file
        reason = f"it is not JSON: {error.__cause__}"
    except nbformat.NBFormatError:
        reason = "its `nbformat` is not a version that nbformat reads"
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        reason = str(error).partition("\n")[0][:120]
    raise ToolError(f"{path} is not a Jupyter notebook ({reason}). Repair it, or give an .ipynb file.")


def _to_run(cell: Any, number: int) -> Any:
    """A copy of a cell with only its code and tags, so that invalid outputs or metadata do not matter.

    Markdown and raw cells become empty code cells, which keeps the cells' numbers.
    """
    if cell.get("cell_type") not in ("code", "markdown", "raw"):
        raise ValueError(f"cell {number} is not of the type code, markdown or raw")
    source = cell.source if cell.cell_type == "code" else ""
    tags = list(set(cell.get("metadata", {}).get("tags", [])))
    return require("nbformat", "notebook").v4.new_code_cell(source, metadata={"tags": tags})


def _registry_of(notebook: Path) -> Path:
    """The registry of the notebook's project, or of the working directory if the notebook is in no project."""
    root = project_root(notebook)  # from a file, this is the file itself if no folder above it is marked
    return registry_path() if root == notebook else root / REGISTRY_NAME


def _execute(notebook: Any, path: Path, how: PublishOptions, stage: Stage, progress: Callable[[str], None]) -> None:
    nbclient = require("nbclient", "notebook")
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    step = ""

    def announce(cell: Any, cell_index: int) -> None:
        nonlocal step
        count = len(notebook.cells) - how.every_tool
        step = f"cell {cell_index + 1} of {count}" if cell_index < count else "publishing every tool"
        progress(f"{path}: {step}")

    def pass_on_reports(cell: Any, **_: Any) -> None:
        for output in cell.outputs:
            if not how.check and output.get("metadata", {}).get(REPORT):
                progress(output.data["text/plain"])

    client = nbclient.NotebookClient(
        notebook,
        kernel_name=how.kernel or "python3",
        timeout=how.timeout,
        store_widget_state=False,
        extra_arguments=["--log-level=ERROR"],
        on_cell_execute=announce,
        on_cell_executed=pass_on_reports,
    )
    if how.kernel is None:
        client.km = client.create_kernel_manager()
        client.km.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])  # leaves only this interpreter's own
    variables = {**os.environ, staging.VARIABLE: str(stage.folder), "JPY_SESSION_NAME": str(path.resolve())}
    try:
        client.execute(cwd=str(path.resolve().parent), env=variables, stdout=2, cleanup_kc=True)
    except NoSuchKernel:
        raise ToolError(f"There is no kernel {how.kernel!r}. `jupyter kernelspec list` shows them.") from None
    except CellExecutionError as error:
        reason = f"{error.ename}: {error.evalue}"
        known = known_secrets(project_root(path.resolve().parent))
        raise _failed(path, step, mask(reason, [*known, *secrets_in("", reason)])) from None
    except TimeoutError:
        raise _failed(path, step, f"It took more than {how.timeout} seconds. Raise --timeout.") from None
    except (DeadKernelError, RuntimeError) as error:
        raise _failed(path, step or "the kernel's start", f"{error}.") from None


def _failed(path: Path, step: str, reason: str) -> ToolError:
    return ToolError(f"{path} failed at {step}, so nothing was published.\n{reason}")


def _changes(stage: Stage, registry: Path, by_recipe: bool) -> list[EntryChange]:
    place = stage.place(registry)
    before, after = (RegistryFile(registry, read_text(place / name)).entries for name in ("before", "after"))
    published = set(stage.published(registry))
    return [
        EntryChange(registry, name, before.get(name), after.get(name), by_recipe)
        for name in {**before, **after}
        if name in published or before.get(name) != after.get(name)
    ]


def _apply(changes: list[EntryChange], registry: Path, stage: Stage) -> None:
    with editing(registry) as file:
        for change in changes:
            if file.entries.get(change.name) not in (change.before, change.after):
                raise RegistryError(f"{change.name!r} was changed in {registry} as the notebook ran. Run it again.")
            if change.after:
                for staged in (stage.saved_value(registry, each.file) for each in change.after.saved):
                    if staged.exists():
                        shutil.move(staged, data_dir(file.root) / staged.name)
                file.put(change.after)
            elif change.name in file.entries:
                file.remove(change.name)
    for name in {change.after.notebook for change in changes if change.after}:
        if name and (file.root / name).exists():
            notebooks.remember_publisher(file.root, name)
