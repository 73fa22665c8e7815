"""Published tools back in notebook cells: one for `%tool_load`, or all of them as a notebook."""

import ast
from collections.abc import Collection, Sequence

from notebook_tools.core.errors import UnknownToolError
from notebook_tools.core.extras import require
from notebook_tools.publishing import syntax
from notebook_tools.publishing.export import tool_code
from notebook_tools.publishing.export.shared_names import Namespace, joined
from notebook_tools.publishing.export.tool_code import Imports
from notebook_tools.publishing.literals import quoted
from notebook_tools.publishing.outside_names import single_imports
from notebook_tools.publishing.publish import note_loaded_for_editing
from notebook_tools.store.edits import note_edit
from notebook_tools.store.entry import Entry
from notebook_tools.store.notebooks import notebook_name
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.tools.toolset import no_such_tool


def cell_for(name: str, registry: RegistryPath = None) -> str:
    """The cell that makes a published tool again. From now on this notebook may publish it without `replace`."""
    file = RegistryFile.read(registry)
    entry = stored_entry(name, file)
    begin_editing(file, entry, notebook_name(file.root))
    return cell_of(entry)


def begin_editing(file: RegistryFile, entry: Entry, notebook: str | None) -> None:
    """Let a notebook publish over this version of a tool, also after a restart."""
    note_loaded_for_editing(file.path, entry)
    if notebook:
        note_edit(file.root, notebook, entry)


def overwrite_warning(entry: Entry, among: Collection[str] | None = None) -> str:
    """A warning that names the other variables which a tool's cell assigns, limited to `among`; empty if none."""
    body = [each for each in tool_code.statements_of(entry.source) if not single_imports(each)]
    names = sorted(syntax.bound_names(body) - {entry.name, entry.attribute})
    listed = ", ".join(f"`{name}`" for name in names if among is None or name in among)
    return listed and f"Running that cell also sets {listed} in the notebook, as published."


def stored_entry(name: str, file: RegistryFile) -> Entry:
    """The entry of this name. Raises an error that lists the names if there is none."""
    if name not in file.entries:
        raise UnknownToolError(f"{no_such_tool(name, file.entries)} (Looked in {file.path.name}.)")
    return file.entries[name]


def cell_of(entry: Entry, variable: str | None = None, shown: str | None = None) -> str:
    """An entry as a cell: its source, under a `%%tool` line or above the statements that make it a tool.

    `shown` is the part of the source to put in the cell, where earlier cells have the rest.
    """
    variable = variable or tool_code.variable_for(entry)
    if entry.source is None:
        return (
            f"# {entry.name} is stored by reference. To change it, edit {entry.module!r}.\n"
            f"from notebook_tools import Registry\n\n{variable} = Registry.open()[{quoted(entry.name)}]"
        )
    source = entry.source if shown is None else shown
    if tool_code.fits_a_magic(entry) and variable in (entry.name, entry.attribute):
        return f"{tool_code.magic_line(entry)}\n{source}"
    imports = Imports(entry.source)
    statements = tool_code.construction(entry, variable, imports)
    return f"{_with_imports(source, imports.lines).strip()}\n\n\n{statements}".lstrip()


def _with_imports(source: str, added: Sequence[str]) -> str:
    """`source` with more imports, after those that it starts with."""
    if not added:
        return source
    end = 0
    for index, node in enumerate(tool_code.statements_of(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom) and (index or not isinstance(node, ast.Expr)):
            break
        end = node.end_lineno or end
    lines = syntax.source_lines(source)
    return "".join([*lines[:end], *(f"{line}\n" for line in added), "" if end else "\n\n", *lines[end:]])


def notebook_for(entries: Sequence[Entry]) -> str:
    """The text of a notebook that makes these tools, a cell each, and publishes them at its end."""
    nbformat = require("nbformat", "notebook")
    code, markdown = nbformat.v4.new_code_cell, nbformat.v4.new_markdown_cell
    cells = [markdown("# Tools"), code("%load_ext notebook_tools")]
    namespace = Namespace(entries)
    for entry in entries:
        enter, leave = tool_code.change_of_folder(entry, imports := Imports("", namespace.defined))
        texts = ["\n".join([*imports.lines, enter]), _cell_among_others(entry, namespace), leave]
        cells += [markdown(f"## `{entry.name}`"), *map(code, filter(None, texts))]
    names = namespace.variables.values()
    cells.append(code(f"from notebook_tools import Toolset\n\nToolset([{', '.join(names)}]).publish()"))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # not random, so that an unchanged registry gives the same file
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})))


def _cell_among_others(entry: Entry, namespace: Namespace) -> str:
    """A tool's cell in an exported notebook, written so that it does not redefine names that other cells use."""
    variable = namespace.variables[entry.name]
    if entry.source is None:
        return cell_of(entry, variable)
    if (namespace.clashes(entry) or namespace.repeats_a_class(entry)) and tool_code.fits_own_module(entry):
        imports = Imports("", namespace.defined)
        statement = tool_code.in_own_module(entry, variable, imports)
        remark = "# In a module of its own, since other tools here use some of the same names."
        return "\n".join([*imports.lines, "", remark, statement])
    repeats = namespace.repeats_a_class(entry)
    entry, new = namespace.admit(entry)
    return cell_of(entry, variable, joined(text for _, text in new) if repeats else None)
