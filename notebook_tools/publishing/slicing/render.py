"""Writing the kept statements as one module that reads as if a person had written it."""

from __future__ import annotations

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from notebook_tools.publishing.literals import quoted
from notebook_tools.publishing.modules import is_library, search_folder
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.syntax import Function, text_of
from notebook_tools.store.source_text import is_import, joined

_WIDTH = 88


class Line(NamedTuple):
    """A statement of the module. One that `is_fixed` is from the tool's own cell, and keeps its order."""

    position: float
    text: str
    is_fixed: bool = False


def module_text(lines: Iterable[Line], target: str, needed: Iterable[str], root: Path) -> str:
    """The module's source: imports, independent constants and helpers by name, then the rest in the order it ran.

    `target` is the name of the tool's function or object, and `needed` the other names that its entry uses.
    """
    ordered = _without_repeats(sorted(dict.fromkeys(lines), key=lambda line: line.position))
    texts = [line.text for line in ordered]
    meanings = Counter(name for text in texts for name in body_of(text).binds)
    meanings.update(path[0] for text in texts for path in body_of(text).changes if not is_import(text))
    bound = {name for line in ordered if not is_import(line.text) for name in body_of(line.text).binds}
    used = {word for text in texts if not is_import(text) for word in re.findall(r"\w+", text)} | set(needed)
    imports, first, rest = [], [], []
    for line in ordered:
        body = body_of(line.text)
        is_free = all(meanings[name] <= 1 for name in body.binds) and not line.is_fixed
        is_needless = line.position >= 0 and not line.is_fixed and not body.binds & {*used, target.partition(".")[0]}
        if is_import(line.text) and is_needless and "__future__" not in line.text:  # anchoring has replaced its use
            continue
        if is_import(line.text) and not body.binds & bound and not _is_held_back(line.text, ordered):
            imports.append(line.text)
        elif is_free and _is_inert(line.text) and not body.reads & bound:
            first.append(line.text)
        else:
            rest.append(line.text)
    rest += [text for text in first if body_of(text).binds == {target}]
    first = [text for text in dict.fromkeys(first) if body_of(text).binds != {target}]
    first.sort(key=lambda text: (isinstance(body_of(text).node, Function), sorted(body_of(text).binds)))
    everything = "\n".join(line.text for line in ordered)
    imports += [
        f"from notebook_tools import {name}"
        for name in ("load_saved", "project_path")
        if re.search(rf"(?<![\w.]){name}\(", everything) and name not in bound
    ]
    comments = [comment.strip() for text in imports if (comment := re.match(r"(?:#.*\n+)*", text)[0])]  # type: ignore[index]
    head = _import_section([re.sub(r"\A(#.*\n+)*", "", text) for text in imports], rest, root)
    if head and comments:
        head[0] = "\n".join([*comments, head[0]])
    opening = body_of(rest[0]).node if rest else None
    docstring = [rest.pop(0)] if isinstance(opening, ast.Expr) and text_of(opening.value) else []
    return joined([*docstring, *head, *first, *rest])


def _without_repeats(lines: list[Line]) -> list[Line]:
    """Drop the repeats of a function or a constant whose cell ran twice, if nothing else sets its name."""
    texts: dict[str, set[str]] = {}
    for line in lines:
        for name in (*body_of(line.text).binds, *(path[0] for path in body_of(line.text).changes)):
            texts.setdefault(name, set()).add(line.text)
    kept: dict[object, Line] = {}
    for line in lines:
        body = body_of(line.text)
        is_constant = isinstance(body.node, Function) or isinstance(getattr(body.node, "value", None), ast.Constant)
        is_settled = all(len(texts.get(name, ())) < 2 for name in body.binds)
        reads_only_imports = all(is_import(text) for name in body.reads for text in texts.get(name, ()))
        only_binds = body.binds and not body.calls and not isinstance(body.node, ast.AugAssign)
        is_needed_once = is_constant and is_settled and reads_only_imports and only_binds
        kept.setdefault(line.text if is_needed_once else line, line)
    return list(kept.values())


def _adds_to_a_package(text: str) -> bool:
    return re.fullmatch(r"import \w+\.[\w.]+", text) is not None


def _is_held_back(text: str, lines: Sequence[Line]) -> bool:
    """Whether an import must stay in place: its name has two meanings, or environment variables are set before it."""
    rivals = {line.text for line in lines if is_import(line.text) and body_of(line.text).binds == body_of(text).binds}
    if len({each for each in rivals if not _adds_to_a_package(each)}) > 1:
        return True
    earlier = lines[: [line.text for line in lines].index(text)]
    sets_variables = any("environ[" in line.text or "load_dotenv(" in line.text for line in earlier)
    return sets_variables and _module_of(text).partition(".")[0] not in (*sys.stdlib_module_names, "dotenv")


def _module_of(text: str) -> str:
    node = body_of(text).node
    return node.names[0].name if isinstance(node, ast.Import) else getattr(node, "module", None) or ""


def _is_inert(text: str) -> bool:
    """Whether a statement is a `def` or an assignment that changes nothing, and calls only what looks like a class."""
    body = body_of(text)
    return isinstance(body.node, Function | ast.Assign | ast.AnnAssign) and not (
        body.changes or any(not isinstance(call.func, ast.Name) or not call.func.id.istitle() for call in body.calls)
    )


def _import_section(imports: Sequence[str], rest: Sequence[str], root: Path) -> list[str]:
    """The module's import section. The project's modules come last, after their folders are put on `sys.path`."""
    later = [node for text in rest for body in body_of(text).with_inner() for node in body.nodes]
    modules = [
        *map(_module_of, imports),
        *(_module_of(ast.unparse(n)) for n in later if isinstance(n, ast.Import | ast.ImportFrom)),
    ]
    folders = sorted({folder for module in modules if (folder := search_folder(module, root))})
    if not folders:
        return import_lines(imports, root)
    own = [text for text in imports if not is_library(_module_of(text))]
    others = [*(text for text in imports if text not in own), "import sys", "from notebook_tools import project_path"]
    searched = [f"sys.path.insert(0, str(project_path({quoted(folder)})))" for folder in folders]
    return [*import_lines(others, root), *searched, *import_lines(own, root)]


def import_lines(imports: Iterable[str], root: Path) -> list[str]:
    """Imports of one name each, merged and in the order that linters expect."""
    merged: dict[tuple[int, bool, str, str], list[str]] = {}
    for line in set(imports):
        word, module, *_ = line.split()
        name = line.partition(" import ")[2]
        alone = line if word == "import" or " as " in name else ""
        merged.setdefault((section_of(module, root), word == "from", module, alone), []).append(name)
    lines = []
    for (*_, module, alone), names in sorted(
        merged.items(), key=lambda each: (*each[0][:2], each[0][2].lower(), each[0][3])
    ):
        names.sort(key=lambda name: (not (name.isupper() and len(name) > 1), not name[:1].isupper(), name.lower()))
        line = alone or f"from {module} import {', '.join(names)}"
        is_long = len(line) > _WIDTH and not alone
        lines.append(
            f"from {module} import (\n" + "".join(f"    {name},\n" for name in names) + ")" if is_long else line
        )
    return lines


def section_of(module: str, root: Path) -> int:
    """The section in which linters put an import: 0 `__future__`, 1 standard library, 2 third party, 3 the project."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return 0 if top == "__future__" else 1
    in_project = any((folder / name).exists() for folder in (root, root / "src") for name in (top, f"{top}.py"))
    return 3 if in_project else 2
