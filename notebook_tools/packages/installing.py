"""`install` and `uninstall`. A release is made ready beside the one in use, and then takes its place in one step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.packages import archive, checks
from notebook_tools.packages.archive import ArchiveError
from notebook_tools.packages.code import Project
from notebook_tools.packages.probe import load_problems
from notebook_tools.store.atomic import locked, write_atomic, write_failure
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import POINTER, PackageContents, installed_names, installed_package, packages_dir
from notebook_tools.store.manifest import listed
from notebook_tools.store.project import REGISTRY_NAME
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.workers import environments
from notebook_tools.workers.environments import Environment
from notebook_tools.workers.installed import owner_label, package_environment


class UnconfirmedError(ToolError):
    """A package has dependencies, and they were not accepted."""


@dataclass(frozen=True)
class Release:
    """A verified archive, in memory.

    Attributes:
        contents: The package's manifest and entries. Their root is where it would be installed.
        environments: The environments that the package needs, each with the tools that run in it.
    """

    contents: PackageContents
    files: archive.Files
    environments: dict[Environment, list[Entry]]

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Release":
        """Read and check an archive. Nothing is written, and none of its code runs."""
        source = Path(path).expanduser()
        files, digest = archive.unpack(source)
        try:
            found = PackageContents.of(RegistryFile(Path(REGISTRY_NAME), files[REGISTRY_NAME].decode()))
            root = packages_dir().resolve() / found.name / f"{found.version}-{digest[:12]}"
            found.file.path = root / REGISTRY_NAME
            release = cls(found, files, _environments(found))
        except (ToolError, UnicodeDecodeError) as error:
            raise ArchiveError(f"{source} is refused, and nothing was installed. {error}") from None
        problems = [problem for entry in found.entries.values() for problem in checks.entry_problems(entry, files)]
        problems += checks.grant_problems(found.manifest, found.entries)
        problems += [f"it holds {name}, which `build` never packs." for name in files if _is_never_packed(name)]
        if problems:
            raise ArchiveError(f"{source} is refused, and nothing was installed. {listed('The package', problems)}")
        return release

    def dependencies(self) -> list[str]:
        """The requirements that installing this package would fetch."""
        asked = ([*needed.requirements, *needed.additions(needed.wanted())] for needed in self.environments)
        return list(dict.fromkeys(requirement for requirements in asked for requirement in requirements))

    def install(self, *, confirm_deps: bool = False) -> PackageContents:
        """Install this release, replacing any other of the package. If that fails, the other stays as it was."""
        package, home = self.contents, self.contents.root.parent
        if not confirm_deps and (dependencies := self.dependencies()):
            raise UnconfirmedError(
                f"{package.name} needs {', '.join(dependencies)}, and dependencies run code of their own. "
                "Nothing was installed. To accept them, add --confirm-deps (in Python, confirm_deps=True)."
            )
        with _changing(home):
            try:
                self._write_files()
                self._build_environments()
                write_atomic(home / POINTER, f"{package.root.name}\n")
            except ToolError as error:
                state = "The version in use is unchanged" if (home / POINTER).exists() else "Nothing was installed"
                raise ToolError(f"Could not install {package.name} {package.version}. {state}.\n{error}") from None
        return package

    def _write_files(self) -> None:
        """Write the files that are missing or differ, so that installing a release again repairs it."""
        for name, content in self.files.items():
            path = self.contents.root / name
            try:
                if not path.is_file() or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    path.chmod(archive.mode_of(content))
            except OSError as error:
                raise ToolError(f"Could not write {path}: {error.strerror}. Fix that and try again.") from None

    def _build_environments(self) -> None:
        project = Project(self.contents.root)
        for environment, entries in self.environments.items():
            if problems := load_problems(entries, project, environments.build(environment)):
                raise ToolError(f"{listed('The package', problems)}\nAsk its author for a corrected archive.")


def install(path: str | os.PathLike[str], *, confirm_deps: bool = False) -> PackageContents:
    """Install an archive for this user. A package that has dependencies needs `confirm_deps`."""
    return Release.open(path).install(confirm_deps=confirm_deps)


def uninstall(name: str) -> None:
    """Remove a package, with its files and its environments."""
    if name not in installed_names():
        installed_package(name)  # raises an error that lists the installed packages
    home = packages_dir().resolve() / name
    with _changing(home):
        try:
            (home / POINTER).unlink(missing_ok=True)
        except OSError as error:
            raise write_failure(home / POINTER, error) from None


def _environments(package: PackageContents) -> dict[Environment, list[Entry]]:
    own = package_environment(package)
    has_commands = any(server.command for server in package.manifest.mcp_servers.values())
    found: dict[Environment, list[Entry]] = {own: []} if has_commands else {}
    for entry in package.entries.values():
        found.setdefault(package_environment(package, entry) if entry.runtime else own, []).append(entry)
    return found


def _is_never_packed(name: str) -> bool:
    """Whether a path is hidden or is bytecode. Such files could affect the tools without showing in their source."""
    return any(part.startswith(".") for part in name.split("/")) or name.lower().endswith((".pyc", ".pyo"))


@contextmanager
def _changing(home: Path) -> Iterator[None]:
    """Lock a package's folder. However the block ends, all but the release that is then in use is removed."""
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_failure(home, error) from None
    with locked(home):
        try:
            yield
        finally:
            _remove_unused_releases(home)


def _remove_unused_releases(home: Path) -> None:
    pointer = home / POINTER
    in_use = pointer.read_text(encoding="utf-8", errors="replace").strip() if pointer.exists() else None
    for release in home.iterdir() if home.exists() else ():
        if release.is_dir() and release.name != in_use:
            environments.remove(owner_label(home.name, release.name))
            shutil.rmtree(release, ignore_errors=True)
    with suppress(OSError):
        home.rmdir()  # if nothing is left
