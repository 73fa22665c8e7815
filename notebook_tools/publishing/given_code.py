"""Entries for code that is not sliced: a module is stored by reference, and source text is stored exactly."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from types import FunctionType, ModuleType

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.typed_secrets import credentials_in_source
from notebook_tools.publishing.modules import file_text, project_file, requirements
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.credentials import CREDENTIAL_FIX
from notebook_tools.publishing.slicing.history import listing_of
from notebook_tools.publishing.syntax import bound_names, is_builtin
from notebook_tools.publishing.tool_sources import SliceSubject
from notebook_tools.store.entry import Entry
from notebook_tools.tools.origin import Origin


def is_text(origin: Origin) -> bool:
    """Whether a tool's code is source text: given as such, loaded from a registry, or a cell for a newer Python."""
    text = origin.source or ""
    is_unreadable = origin.target is None and not listing_of(text).tree.body and not re.search(r"(?m)^[%!]", text)
    return origin.style == "source" or is_unreadable or (origin.entry is not None and origin.entry.source is not None)


def by_reference(entry: Entry, subject: SliceSubject, module: ModuleType) -> Entry:
    """The entry of a tool whose code is all in one module."""
    root, stored = subject.root, subject.origin.entry
    file = stored.module if stored and (stored.module or "").endswith(".py") else project_file(module.__name__, root)
    if file is None:
        return replace(entry, module=module.__name__).with_requirements(requirements(f"import {module.__name__}", root))
    text = file_text(root / file)
    if reasons := _credentials(text, subject, f" of {file}"):
        raise PublishError(entry.name, reasons)
    return replace(entry, module=file).with_requirements(requirements(text, root, (root / file).parent))


def with_text(entry: Entry, subject: SliceSubject) -> Entry:
    """The entry of a tool from source text. Any source that was sliced for its factories goes above that text."""
    stored, sliced = subject.origin.entry, entry.source or ""
    if stored is not None and stored.source is None:
        if sliced:
            problem = "its code is a module that only its runtime loads, so its factories must be in that module."
            raise DefinitionError.of(entry.name, [problem])
        return replace(entry, module=stored.module, requirements=stored.requirements)
    text = (stored.source if stored else subject.origin.source) or ""
    reasons = _credentials(text, subject, "")
    for name in _defined_in(sliced) & _defined_in(text):
        reasons[name] = "is defined both in the notebook and in the tool's source. Rename one of them."
    for name in _undefined_in(subject.origin) if subject.tool else ():
        reasons[name] = "is used by the tool's source, which never defines it. Define it there."
    if reasons:
        raise PublishError(entry.name, reasons, is_stored=subject.tool is not None)
    futures = "".join(re.findall(r"(?m)^from __future__ import .*\n", text))
    entry = replace(entry, source=f"{futures}{sliced}\n\n{text.replace(futures, '', 1)}" if sliced else text)
    if stored is None:
        return entry.with_requirements(requirements(text, subject.root))
    entry = replace(entry, variables=stored.variables, files=stored.files, folder=stored.folder)
    entry = entry if sliced else replace(entry, setup=stored.setup, recipe=stored.recipe)
    return entry.with_requirements(stored.requirements, stored.saved)


def _credentials(text: str, subject: SliceSubject, place: str) -> dict[str, str]:
    return {
        each.name or subject.name: f"is a credential, written in line {each.line}{place}. {CREDENTIAL_FIX}"
        for each in (credentials_in_source(text) if subject.tool else ())
    }


def _defined_in(source: str) -> set[str]:
    statements = listing_of(source).tree.body
    return bound_names(node for node in statements if not isinstance(node, ast.Import | ast.ImportFrom))


def _undefined_in(origin: Origin) -> list[str]:
    if type(origin.target) is not FunctionType:
        return []
    names = origin.namespace or {}
    code = objects.code_in(list(map(objects.function_of, names.values())), names)
    assigned = {name for each in code if type(each) is FunctionType for name in objects.globals_of(each)[1]}
    read = objects.globals_of(origin.target)[0]
    return sorted(name for name in read - assigned if name not in names and not is_builtin(name))
