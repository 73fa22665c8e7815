"""Which files under a root a model may not read or change. The file tools and the sandbox both use these rules."""

import os
import re
import sys
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO

from notebook_tools.core.errors import DomainError, ToolError
from notebook_tools.safety.rules import pattern
from notebook_tools.store.project import REGISTRY_NAME, project_root, user_dir
from notebook_tools.store.registry_file import RegistryFile

CHECKPOINTS = ".ipynb_checkpoints"
_MARKS_OF_A_COPY = re.compile(
    r"""^\.(?P<swapped>.+)\.sw[a-p]$ | ^(\.~|\.?\#|copy[ ]of[ ]) | [~\#]$ | \.~\d+~$
    | [._-](bak|backup|old|orig|save|tmp|temp|new|copy)\d*(?=\.|$) | \.\d+$
    | (-checkpoint | [ ]\((\d+|copy)\) | ([ ]-)?[ ]copy([ ]\d+)?) (?=\.|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\\n|\s)+[\w+/:-]{9}|^PuTTY-User-Key-File")


class Kind(Enum):
    """Why a file is protected."""

    SECRET = "holds keys or credentials"
    CONTROL = "decides what runs on this machine: it is part of the registry, plugins, local state, git or Python"
    DATABASE = "is a database file"


@cache
def _patterns() -> list[tuple[Kind, re.Pattern[str]]]:
    return [
        (Kind.SECRET, pattern("^(?!.*<public_key>).*?<secret_path>")),
        (Kind.CONTROL, pattern("<project_control>|<startup_path>")),
        (Kind.DATABASE, pattern("<database_path>")),
    ]


@lru_cache(maxsize=2**17)  # each command's survey asks about every file in the root
def kind_by_name(path: str) -> Kind | None:
    """How a path with forward slashes is protected, by its name alone. Backups of keys and databases count too."""
    kind = next((kind for kind, names in _patterns() if names.search(path)), None)
    folder, slash, name = path.replace(f"{CHECKPOINTS}/", "").rpartition("/")
    original = folder + slash + _MARKS_OF_A_COPY.sub(lambda mark: mark["swapped"] or "", name)
    if kind is None and original != path:
        hidden = [kind_by_name(original), kind_by_name(f"{folder}{slash}.{original[len(folder + slash) :]}")]
        found = hidden[: 2 if name.startswith(".") else 1]
        return next((kind for kind in found if kind in (Kind.SECRET, Kind.DATABASE)), None)
    return kind


def kind_by_content(file: BinaryIO) -> Kind | None:
    """Recognise a private key or an SQLite database by its first bytes, whatever the file is called."""
    start = file.read(4096)
    if _PRIVATE_KEY.search(start):
        return Kind.SECRET
    return Kind.DATABASE if start.startswith(b"SQLite format") else None


def is_environment(folder: Path) -> bool:
    """Whether this is a virtual or conda environment, whose files run whenever it is used."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


class Protection:
    """The protected files of one root, as they are now."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if root == Path(root.anchor):
            raise DomainError("BLOCKED", "This tool's root is the whole file system. Its author must give it a folder.")
        projects = {root, project_root(root), project_root()}
        pythons = [Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
        places = [user_dir(), *(python for python in pythons if root in python.parents)]
        for project in projects:
            places += [project / "plugins", project / REGISTRY_NAME, *_published_modules(project)]
            with suppress(OSError):
                places += [entry for entry in (project / "plugins").iterdir() if entry.is_symlink()]
        self.places = {spelling for place in places for spelling in (place, Path(os.path.realpath(place)))}
        """The paths that are protected by their location, whatever their names."""
        if self.locate(".")[1] & {Kind.SECRET, Kind.CONTROL}:
            raise DomainError("BLOCKED", "This tool's root is itself protected. Its author must give it another.")

    def locate(self, given: str) -> tuple[Path, set[Kind]]:
        """The real path of a file inside the root, and what protects it, by the name given or by its real one."""
        if "\0" in given:
            raise DomainError("INVALID_ARGUMENTS", "A path cannot hold a null character.")
        named = self.root / (os.path.expanduser(given) if given.startswith("~/") else given)
        real = Path(os.path.realpath(named))
        # At a loop of links, realpath gives up and tidies the rest of the path unchecked.
        if not real.is_relative_to(self.root) or os.path.realpath(real) != str(real):
            raise DomainError("BLOCKED", f"{given} is outside the folder that this tool works in.")
        kinds = {kind_by_name(path.as_posix()) for path in (Path(os.path.normpath(named)), real)}
        kinds |= {kind_by_name(link.name) for link in self._links_to(real)}
        folders = [folder for folder in real.parents if self.root in folder.parents]
        lowered = Path(str(real).lower())  # some file systems ignore case
        is_in_protected_place = any(lowered.is_relative_to(str(place).lower()) for place in self.places)
        if is_in_protected_place or any(map(is_environment, folders)):
            kinds.add(Kind.CONTROL)
        return real, {kind for kind in kinds if kind}

    def _links_to(self, real: Path) -> list[Path]:
        """The links at the top of the root that lead to this file. A `.env` is often a link to another name."""
        with os.scandir(self.root) as entries:
            links = [Path(entry) for entry in entries if entry.is_symlink()]
        return [link for link in links if real.is_relative_to(os.path.realpath(link))]


def _published_modules(project: Path) -> list[Path]:
    """The files that hold the code of published tools."""
    with suppress(ToolError):
        if (project / REGISTRY_NAME).is_file():
            entries = RegistryFile.read(project / REGISTRY_NAME).entries.values()
            return [project / entry.module for entry in entries if entry.module and entry.module.endswith(".py")]
    return []
