"""Which files of a folder belong in its package.

A project holds much that is private, so a file is packed only for a reason: it is under `tools/`,
the tools or the MCP servers refer to it, it is the readme or the licence, or `include` names it.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from notebook_tools.packages.archive import leads_outside
from notebook_tools.packages.code import Mention, PackedCode, Project, is_project_file
from notebook_tools.publishing.saved import FILE_NAME, SavedValues
from notebook_tools.store.entry import Entry
from notebook_tools.store.manifest import Manifest, Package
from notebook_tools.store.project import DATA_NAME, REGISTRY_NAME
from notebook_tools.store.registry_file import RegistryFile

TOOLS_FOLDER = "tools"

_ABOUT = re.compile(r"(README|LICEN[CS]E|NOTICE|COPYING)([.-].*)?", re.IGNORECASE)
_LOCAL_STATE = re.compile(
    r"\..*|__pycache__|node_modules|__MACOSX|Thumbs\.db|desktop\.ini|.*(\.py[co]|\.toolpack|\.egg-info|\.log|~)",
    re.IGNORECASE | re.DOTALL,
)
_CREDENTIALS = re.compile(
    r""" .*\.(env|key|p12|pfx|jks|keystore|kdbx|ppk|keytab|tfstate|tfvars) | env\..*(?<!\.py) | .*\.env\..*
       | id_(rsa|dsa|ecdsa|ed25519).*(?<!\.py) | _netrc | kubeconfig
       | (.*[._-])? (credentials?|secrets?|passwords?|service[_-]account|api[_-]?keys?|token) ([._-].*)?
         \.(json|toml|ya?ml|ini|cfg|conf|txt|csv|pickle)
       | credentials | secrets? | token
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TESTS = re.compile(r"(.*/)?(tests?/.*|test_[^/]*|[^/]*_test\.py|conftest\.py)")


class FileSelection:
    """The files to pack, by relative path.

    Attributes:
        codes: The Python code that the package may run.
        withheld: Files that there was a reason to pack, but that are private.
        problems: What keeps the package from being built.
        notes: Warnings for the package's author.
    """

    def __init__(self, file: RegistryFile, manifest: Manifest) -> None:
        self.project = Project(file.root)
        self.paths = {REGISTRY_NAME}
        self.codes: list[PackedCode] = []
        self.withheld: set[str] = set()
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._file, self._manifest, self._root = file, manifest, file.root
        self._package = manifest.package or Package("", "")
        self._visited: set[str] = set()
        self._is_local_state = cache(partial(_is_local_state, file.root))

    def tool_modules(self) -> list[str]:
        """The modules in which `describe` looks for tools."""
        self._add(TOOLS_FOLDER)
        modules = (path for path in self.paths if path.startswith(f"{TOOLS_FOLDER}/") and path.endswith(".py"))
        return sorted(path for path in modules if not _TESTS.fullmatch(path) or self._has_entry(path))

    def complete(self) -> None:
        """Add all else that the package needs."""
        starts = [*map(self.project.module, self.tool_modules()), *self._entries_code(), *self._servers_code()]
        for entry in self._file.entries.values():
            self._add_data_of(entry)
        for pattern in self._package.include:
            self._include(pattern)
        for name in filter(_ABOUT.fullmatch, os.listdir(self._root)):
            self._add(name)
        self.codes = self.project.reached_from(starts)
        for code in self.codes:
            if code.path and not code.problem:
                self._add(code.path)
                if code.path not in self.paths:
                    self.problems.append(f"the tools need {code.path}, which is excluded or private. Let it be packed.")
            for mention in code.mentions:
                self._add_mentioned(code, mention)

    def left_out(self) -> list[str]:
        """The top-level files and folders of which nothing is packed, not counting tests and local state."""
        used = {path.partition("/")[0] for path in self.paths | self.withheld} | {"tests"}
        others = (
            child for child in self._root.iterdir() if child.name not in used and not self._is_local_state(child.name)
        )
        return sorted(f"{child.name}/" if child.is_dir() else child.name for child in others)

    def _add_data_of(self, entry: Entry) -> None:
        """Add a tool's saved values and the files that its set-up reads, except files that only fed a saved value."""
        self.problems += SavedValues(self._root, [entry]).problems()
        for name in (each.name for each in entry.files if not each.snapshot and not leads_outside(each.name)):
            self._add(name)
        for path in (f"{DATA_NAME}/{each.file}" for each in entry.saved if FILE_NAME.fullmatch(each.file)):
            self._add(path)
            if path not in self.paths and os.path.exists(self._root / path):
                self.problems.append(f"{entry.name} needs the saved value {path}, which is excluded. Let it be packed.")

    def _has_entry(self, path: str) -> bool:
        return any(entry.module == path for entry in self._file.entries.values())

    def _entries_code(self) -> Iterator[PackedCode]:
        for entry in self._file.entries.values():
            module = entry.module or ""
            if not leads_outside(module) and (not is_project_file(entry) or os.path.isfile(self._root / module)):
                yield self.project.code_of(entry)
            for injection in entry.inject:
                if injection.value is not None:
                    yield PackedCode(f"the injected {injection.name!r} of {entry.name}", injection.value.strip())

    def _servers_code(self) -> Iterator[PackedCode]:
        for name, server in self._manifest.mcp_servers.items():
            words = [server.command or "", *server.args]
            for before, word in zip(["", *words], words, strict=False):
                path = posixpath.normpath(word.rpartition("=")[2])
                if before == "-m" and all(part.isidentifier() for part in word.split(".")):
                    yield PackedCode(f"the MCP server {name}", f"import {word}.__main__")
                elif not leads_outside(path) and os.path.isfile(self._root / path):
                    self._add(path)
                    if path.endswith(".py"):
                        yield self.project.module(path)

    def _include(self, pattern: str) -> None:
        try:
            matches = sorted(self._root.glob(pattern.rstrip("/")))
        except ValueError:
            matches = []
        if not matches:
            self.problems.append(f"`package.include` has {pattern!r}, which matches no file. Correct or remove it.")
        for match in matches:
            self._add(match.relative_to(self._root).as_posix())

    def _add_mentioned(self, code: PackedCode, mention: Mention) -> None:
        found = next((path for path in code.places(mention) if os.path.exists(self._root / path)), None)
        place = f"{code.label}, line {mention.line}," if "\n" in code.text else code.label
        if mention.how != "opened" and found:
            self._add(found)
        elif mention.how == "project" and mention.text != ".":
            self.notes.append(f"{place} names {mention.text}, which is not in the project, so it is not packed.")
        elif found and os.path.isfile(self._root / found) and not self._is_local_state(found):
            self._add(found)
            self.notes.append(
                f"{place} opens {found} from the working directory, which is the user's once the package is "
                f'installed. To open the packed file, write project_path("{found}").'
            )
        elif mention.how == "opened" and os.path.isabs(mention.text) and os.path.isfile(mention.text):
            self.notes.append(f"{place} names {mention.text} by its place on this machine, so it is not packed.")

    def _add(self, relative: str) -> None:
        """Add a file, or all that is in a folder."""
        path = self._root / relative
        if relative in self._visited or not os.path.lexists(path) or self._is_excluded(relative):
            return
        self._visited.add(relative)
        real = Path(os.path.realpath(path))
        if self._is_private(relative):
            return
        if not real.is_relative_to(self._root) or not real.exists() or real in path.parents:
            self.problems.append(
                f"{relative} is a link to no file inside the package. Copy the file in, or exclude it."
            )
        elif real != path and self._is_private(real.relative_to(self._root).as_posix()):
            self.withheld.add(relative)
        elif real.is_file():
            self.paths.add(relative)
        elif real.is_dir():
            for name in sorted(os.listdir(real)):
                if not name.endswith(".ipynb"):  # a notebook's outputs may hold anything
                    self._add(f"{relative}/{name}")

    def _is_private(self, relative: str) -> bool:
        names = relative.split("/")
        if names[-1].startswith(".env") or any(map(_CREDENTIALS.fullmatch, names)):
            self.withheld.add(relative)
            return True
        return any(self._is_local_state("/".join(names[: count + 1])) for count in range(len(names)))

    def _is_excluded(self, relative: str) -> bool:
        """Whether `package.exclude` matches a path. A pattern may match the end of the path, or any folder in it."""
        patterns = (pattern.removeprefix("./").removeprefix("**/").rstrip("/") for pattern in self._package.exclude)
        return any(fnmatchcase(f"/{relative}/", f"*/{pattern}/*") for pattern in patterns)


def _is_local_state(root: Path, relative: str) -> bool:
    """Whether a file or folder is a cache, a log, an environment or the like."""
    if _LOCAL_STATE.fullmatch(posixpath.basename(relative)):
        return True
    return any(os.path.exists(f"{root}/{relative}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
