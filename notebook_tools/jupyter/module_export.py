"""Published tools as one plain Python module."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from notebook_tools.core.modules import parse_source
from notebook_tools.jupyter.renaming import source_lines
from notebook_tools.jupyter.shared_names import Namespace, names_changed
from notebook_tools.jupyter.tool_code import Imports, construction, single_imports, statements_of
from notebook_tools.source import syntax
from notebook_tools.store.entry import Entry

_HEADING = '"""Tools exported by `notebook-tools export --to python`."""'
_WIDTH = 88


def module_for(entries: Sequence[Entry]) -> str:
    """The text of a module that binds each tool to its name. What several tools have in common is written once."""
    entries = [_as_source(entry) for entry in entries]
    namespace = Namespace(entries, shares_classes=True)
    entries = [namespace.admit(entry) for entry in entries]
    imports = Imports("\n".join(entry.source or "" for entry in entries), namespace.variables.values())
    lines: list[str] = []
    parts: list[str] = []
    written: set[str] = set()
    for entry in entries:
        own = set()
        for node, text in _blocks(entry.source or ""):
            names = names_changed(node)
            if found := single_imports(node):
                lines += found
            elif not (names and names <= written):
                parts.append(text)
                own |= names
        written |= own - _imported(entry)
        parts.append(construction(entry, namespace.variables[entry.name], imports))
    return _joined([_HEADING, _import_section([*lines, *imports.lines]), *parts])


def _imported(entry: Entry) -> set[str]:
    return syntax.bound_names(node for node in statements_of(entry.source) if single_imports(node))


def _joined(parts: Iterable[str]) -> str:
    text, after_definition = "", False
    for part in filter(None, parts):
        is_definition = isinstance(statements_of(part)[0], syntax.Definition)
        text += ("\n\n\n" if is_definition or after_definition else "\n\n") + part
        after_definition = is_definition
    return text.lstrip() + "\n"


def _as_source(entry: Entry) -> Entry:
    """An entry that is stored by module, as source that imports from that module."""
    if entry.module is None:
        parse_source(entry.source or "", entry.name)
        return entry
    module = entry.module.removesuffix(".py").removesuffix("/__init__").removeprefix("src/").replace("/", ".")
    dotted = [entry.attribute, entry.init, *(injection.factory for injection in entry.inject)]
    names = sorted({name.partition(".")[0] for name in dotted if name})
    return replace(entry, source=f"from {module} import {', '.join(names)}\n")


def _blocks(source: str) -> Iterator[tuple[ast.stmt, str]]:
    """Each top-level statement, and its text with the comments above it."""
    lines, body, done = source_lines(source), statements_of(source), 0
    for node, following in zip(body, [*body[1:], None], strict=False):
        end = node.end_lineno or node.lineno
        shares_a_line = node.lineno <= done or (following is not None and following.lineno == end)
        yield node, ast.unparse(node) if shares_a_line else "".join(lines[done:end]).replace("\r\n", "\n").strip()
        done = end


def _import_section(lines: Iterable[str]) -> str:
    """The imports, merged and in the order that linters expect."""
    merged: dict[tuple[int, bool, str, str], list[str]] = defaultdict(list)
    for line in set(lines):
        word, module, *_ = line.split()
        name = line.partition(" import ")[2]
        top = module.partition(".")[0]
        section = 0 if top == "__future__" else 1 if top in sys.stdlib_module_names else 2
        alone = line if word == "import" or " as " in name else ""
        merged[section, word == "from", module, alone].append(name)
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
