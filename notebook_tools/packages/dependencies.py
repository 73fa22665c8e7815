"""Whether what a package declares covers what its code needs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from notebook_tools.core.errors import ToolError
from notebook_tools.packages.selection import FileSelection
from notebook_tools.publishing.hidden import variables_of
from notebook_tools.publishing.modules import requirements
from notebook_tools.store.manifest import Manifest
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.workers.environments import WORKER_NEEDS
from notebook_tools.workers.interpreters import OLDEST, THIS_PYTHON, version_numbers
from notebook_tools.workers.runtime_names import ISOLATED, environment_in
from notebook_tools.workers.variables import inherited_variables

_ALWAYS_THERE = (*WORKER_NEEDS, "pydantic-core", "typing-extensions", "annotated-types")


def problems(file: RegistryFile, manifest: Manifest) -> Iterator[str]:
    """Why the package's environments could not be built anywhere."""
    if manifest.package and manifest.package.python and version_numbers(manifest.package.python) < OLDEST:
        yield "`package.python` must be {}.{} or later.".format(*OLDEST)
    for runtime, name in {entry.runtime: entry.name for entry in file.entries.values() if entry.runtime}.items():
        try:
            environment_in(manifest, runtime)
        except ToolError as error:
            yield f"the tool {name!r} cannot run. {error}"
    pins: dict[str, dict[str, str]] = {}
    for entry in file.entries.values():
        for requirement in _parsed(entry.requirements if entry.runtime in (None, ISOLATED) else ()):
            if requirement.specifier:
                pins.setdefault(canonicalize_name(requirement.name), {})[str(requirement)] = entry.name
    for name in sorted(pins.keys() - _names(manifest.pip)):
        if len(pins[name]) > 1:
            wishes = " and ".join(f"{tool!r} with {pin}" for pin, tool in pins[name].items())
            yield f"its tools share one environment, but were published {wishes}. Choose a version under [pip]."


def notes(file: RegistryFile, manifest: Manifest, selection: FileSelection) -> Iterator[str]:
    """Warnings of dependencies that others may lack. They are guesses: a library's name need not be its module's."""
    declared = [*manifest.pip, *(text for runtime in manifest.runtimes.values() for text in runtime.requirements)]
    inferred = _parsed(text for entry in file.entries.values() for text in entry.requirements)
    names = _names([*declared, *_ALWAYS_THERE, *(str(found) for found in inferred if found.specifier or found.url)])
    for code in selection.codes:
        for found in _parsed(requirements(code.text, file.root, file.root / code.folder)):
            library = canonicalize_name(found.name)
            if not any(library in name for name in names) and not selection.project.has(code, found.name):
                names.add(library)
                yield f"{code.label} imports {library}. Unless a dependency brings it, add it under [pip]."
    for requirement in _parsed(declared):
        if requirement.url and not re.match(r"(git\+)?(https?|ssh)://", requirement.url):
            yield f"The dependency {requirement.name} is a file on this machine, which others may not have."


def variable_notes(file: RegistryFile, manifest: Manifest, selection: FileSelection) -> Iterator[str]:
    """Warnings of environment variables that the code reads, but that a worker or a server is not given."""
    given = {*variables_of(file.entries.values()), *inherited_variables()}
    given.update(name for server in manifest.mcp_servers.values() for name in server.env)
    for code in selection.codes:
        for name in (name for name in code.variables if name not in given):
            yield (
                f"{code.label} reads the variable {name}, which an installed tool is not given. "
                f'Take it as a hidden argument, with env="{name}".'
            )


def needs_newer_python(file: RegistryFile, manifest: Manifest) -> bool:
    """Whether some of the package's code is for a later Python than this one."""
    versions = [manifest.package.python if manifest.package else None]
    for name in {entry.runtime for entry in file.entries.values() if entry.runtime}:
        with suppress(ToolError):
            environment = environment_in(manifest, name)
            versions.append(environment.python if environment else None)
    return any(version_numbers(version)[:2] > version_numbers(THIS_PYTHON) for version in versions if version)


def _names(texts: Iterable[str]) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in _parsed(texts)}


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)
