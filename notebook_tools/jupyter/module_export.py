"""Published tools as one plain Python module."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from notebook_tools.core.modules import parse_source
from notebook_tools.jupyter.shared_names import Namespace, joined
from notebook_tools.jupyter.tool_code import Imports, construction, single_imports, statements_of
from notebook_tools.store.entry import Entry

_HEADING = '"""Tools exported by `notebook-tools export --to python`."""'
_WIDTH = 88


def module_for(entries: Sequence[Entry], root: Path) -> str:
    """The text of a module that binds each tool to its name. What several tools have in common is written once."""
    entries = [_as_source(entry) for entry in entries]
    namespace = Namespace(entries)
    admitted = [namespace.admit(entry) for entry in entries]
    imports = Imports("\n".join(entry.source or "" for entry, _ in admitted), namespace.variables.values())
    lines: list[str] = []
    parts: list[str] = []
    for entry, blocks in admitted:
        lines += [line for node, _ in blocks for line in single_imports(node)]
        parts += [text for node, text in blocks if not single_imports(node)]
        parts.append(construction(entry, namespace.variables[entry.name], imports))
    lines += [line for node in statements_of("\n".join(imports.lines)) for line in single_imports(node)]
    return joined([_HEADING, _import_section(lines, root), *parts])


def _as_source(entry: Entry) -> Entry:
    """An entry that is stored by module, as source that imports from that module."""
    if entry.module is None:
        parse_source(entry.source or "", entry.name)
        return entry
    module = entry.module.removesuffix(".py").removesuffix("/__init__").removeprefix("src/").replace("/", ".")
    dotted = [entry.attribute, entry.init, *(injection.factory for injection in entry.inject)]
    names = sorted({name.partition(".")[0] for name in dotted if name})
    return replace(entry, source=f"from {module} import {', '.join(names)}\n")


def _import_section(lines: Iterable[str], root: Path) -> str:
    """The imports, merged and in the order that linters expect."""
    merged: dict[tuple[int, bool, str, str], list[str]] = defaultdict(list)
    for line in set(lines):
        word, module, *_ = line.split()
        name = line.partition(" import ")[2]
        alone = line if word == "import" or " as " in name else ""
        merged[_section(module, root), word == "from", module, alone].append(name)
    sections: dict[int, list[str]] = defaultdict(list)
    for (section, _, module, alone), names in sorted(
        merged.items(), key=lambda item: (*item[0][:2], item[0][2].lower(), item[0][3])
    ):
        names.sort(key=lambda name: (not (name.isupper() and len(name) > 1), not name[:1].isupper(), name.lower()))
        line = alone or f"from {module} import {', '.join(names)}"
        if len(line) > _WIDTH and not alone:
            line = f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")"
        sections[section].append(line)
    return "\n\n".join("\n".join(section) for section in sections.values())


def _section(module: str, root: Path) -> int:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return 0 if top == "__future__" else 1
    in_project = any((folder / name).exists() for folder in (root, root / "src") for name in (top, f"{top}.py"))
    return 3 if in_project else 2
