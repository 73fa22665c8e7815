"""Published tools as one plain Python module."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from notebook_tools.core.modules import parse_source
from notebook_tools.publishing.export.shared_names import Namespace, joined
from notebook_tools.publishing.export.tool_code import (
    Imports,
    change_of_folder,
    construction,
    statements_of,
)
from notebook_tools.publishing.outside_names import single_imports
from notebook_tools.publishing.slicing.render import import_lines, section_of
from notebook_tools.store.entry import Entry

_HEADING = '"""Tools exported by `notebook-tools export --to python`."""'


def module_for(entries: Sequence[Entry], root: Path) -> str:
    """The text of a module that binds each tool to its name. What several tools have in common is written once."""
    entries = [_as_source(entry) for entry in entries]
    namespace = Namespace(entries)
    admitted = [namespace.admit(entry) for entry in entries]
    imports = Imports("\n".join(entry.source or "" for entry, _ in admitted), namespace.variables.values())
    imports.shared = {}
    lines: list[str] = []
    parts: list[str] = []
    for entry, blocks in admitted:
        lines += [line for node, _ in blocks for line in single_imports(node)]
        enter, leave = change_of_folder(entry, imports)
        parts += [enter, *(text for node, text in blocks if not single_imports(node)), leave]
        parts.append(construction(entry, namespace.variables[entry.name], imports))
    lines += [line for node in statements_of("\n".join(imports.lines)) for line in single_imports(node)]
    return joined([_HEADING, _import_section(lines, root), *parts])


def _as_source(entry: Entry) -> Entry:
    """The entry with source: if it is stored by module, source that imports its names from that module."""
    if entry.module is None:
        parse_source(entry.source or "", entry.name)
        return entry
    module = entry.module.removesuffix(".py").removesuffix("/__init__").removeprefix("src/").replace("/", ".")
    dotted = [entry.attribute, entry.init, *(each.factory or each.variable for each in entry.inject)]
    names = sorted({name.partition(".")[0] for name in dotted if name})
    return replace(entry, source=f"from {module} import {', '.join(names)}\n")


def _import_section(lines: Iterable[str], root: Path) -> str:
    sections = groupby(import_lines(lines, root), lambda line: section_of(line.split()[1], root))
    return "\n\n".join("\n".join(section) for _, section in sections)
