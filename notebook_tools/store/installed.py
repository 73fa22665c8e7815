"""The packages that this user has installed, read from disk without running any of their code.

Each package has a folder of its name. That holds the unpacked archive in a subfolder, and a one-line pointer file
naming the subfolder. An upgrade therefore takes effect atomically, when the pointer file is replaced.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.store.entry import Entry
from notebook_tools.store.manifest import Manifest, Package, package_name_problem
from notebook_tools.store.project import REGISTRY_NAME, user_dir
from notebook_tools.store.registry_file import RegistryFile

POINTER = "current"


@dataclass(frozen=True, eq=False)
class PackageContents:
    """A package's manifest and entries. `root` is the folder that holds its files."""

    file: RegistryFile
    manifest: Manifest
    package: Package

    @classmethod
    def of(cls, file: RegistryFile) -> "PackageContents":
        """The package that a registry describes. Raises a `ToolError` if its manifest is missing or invalid."""
        manifest = Manifest.of(file)
        if manifest.package is None:
            raise ToolError(f"{file.path} has no [package] table. Add one, with a name and a version.")
        return cls(file, manifest, manifest.package)

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def version(self) -> str:
        return self.package.version

    @property
    def root(self) -> Path:
        return self.file.root

    @property
    def entries(self) -> dict[str, Entry]:
        return self.file.entries

    @cached_property
    def inferred_requirements(self) -> tuple[str, ...]:
        """The requirements recorded at publishing for the tools that run in the package's own environment."""
        sharing = (entry for entry in self.entries.values() if entry.runtime in (None, "isolated"))
        return tuple(sorted({requirement for entry in sharing for requirement in entry.requirements}))


def packages_dir() -> Path:
    """Where packages are installed. It may not exist yet."""
    return user_dir().absolute() / "packages"


def installed_names() -> list[str]:
    """The names of the installed packages, damaged ones included."""
    return sorted(pointer.parent.name for pointer in packages_dir().glob(f"*/{POINTER}"))


def installed_package(name: str) -> PackageContents:
    """The installed package of this name. Raises a `ToolError` if it is missing or damaged."""
    home = packages_dir() / name
    if package_name_problem(name) or not (home / POINTER).exists():
        names = installed_names()
        known = f"Installed are: {', '.join(names)}." if names else "Add one with `notebook-tools install ARCHIVE`."
        raise ToolError(f"The package {name!r} is not installed.{did_you_mean(name, names)} {known}")
    try:
        path = home / (home / POINTER).read_text(encoding="utf-8").strip() / REGISTRY_NAME
        return _read(path, path.stat().st_mtime_ns)
    except (OSError, ValueError, ToolError) as error:
        raise ToolError(
            f"The installed package {name!r} is damaged. Install it again, or run `notebook-tools uninstall {name}`."
            f"\n{error}"
        ) from None


def installed_packages() -> list[PackageContents]:
    """The installed packages, sorted by name. A damaged package is skipped, so that the others still work."""
    packages = []
    for name in installed_names():
        with suppress(ToolError):
            packages.append(installed_package(name))
    return packages


def installed_stamp() -> Hashable:
    """A cheap value that changes with every install, upgrade and uninstall."""
    stamps = []
    for name in installed_names():
        with suppress(OSError):
            stamps.append((name, (packages_dir() / name / POINTER).read_bytes()))
    return tuple(stamps)


@lru_cache(maxsize=256)
def _read(path: Path, _version: int) -> PackageContents:
    return PackageContents.of(RegistryFile.read(path))
