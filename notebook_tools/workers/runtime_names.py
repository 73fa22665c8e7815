"""Resolving the name of a runtime to an environment."""

import re
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.publishing.modules import is_installed_directly
from notebook_tools.store.manifest import Manifest
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.workers.environments import Environment
from notebook_tools.workers.interpreters import OLDEST, version_numbers

ISOLATED = "isolated"
IN_PIP = "to `packages` under [pip] in tools.toml"

_versioned = re.compile(r"py-.*_3(\d{1,2})", re.ASCII).fullmatch


def environment_for(name: str, root: Path, own: Iterable[str] = ()) -> Environment | None:
    """The environment of a runtime in the project at `root`, or None for the current one. Nothing is built.

    `own` are the tool's own requirements. A declared runtime has only what it declares.
    """
    return environment_in(_manifest(root), name, own)


def environment_in(manifest: Manifest, name: str, own: Iterable[str] = ()) -> Environment | None:
    """As `environment_for`, in a manifest that need not be on disk."""
    return _resolve(name, manifest, tuple(own))[0]


def where_to_add(name: str, root: Path) -> str:
    """The words, to follow "add its package", that say how a runtime gets another package."""
    return _resolve(name, _manifest(root), ())[1]


def _manifest(root: Path) -> Manifest:
    return Manifest.of(RegistryFile.read(root), only=("pip", "runtimes"))


def _resolve(name: str, manifest: Manifest, own: tuple[str, ...]) -> tuple[Environment | None, str]:
    if declared := manifest.runtimes.get(name):
        environment = Environment(declared.python, declared.requirements)
        place = f"to `requirements` under [runtimes.{name}] in tools.toml"
    elif name == ISOLATED:
        return None, "to the current environment"
    elif versioned := _versioned(name):
        environment = Environment(f"3.{versioned[1]}", manifest.pip, inferred=tuple(filter(is_from_an_index, own)))
        place = IN_PIP
    else:
        known = [*manifest.runtimes, ISOLATED]
        raise DefinitionError(
            f"There is no runtime {name!r}.{did_you_mean(name, known)} The known ones are {', '.join(known)}, and "
            f"names like py-llm_312, which end in a Python version. To add one, write [runtimes.{name}] in tools.toml."
        )
    if version_numbers(environment.version) < OLDEST:
        raise DefinitionError(
            f"The runtime {name!r} is Python {environment.version}, but tools need {OLDEST[0]}.{OLDEST[1]} or later."
        )
    return environment, place


def is_from_an_index(requirement: str) -> bool:
    """Whether a requirement may be fetched from an index.

    A package that is installed here from a folder or a repository may not: on an index, its name may be a stranger's.
    """
    name, pinned, _ = requirement.partition("==")
    return not (pinned and any(map(is_installed_directly, distributions(name=name))))
