"""The distributions that a registry's tools need in the environment that serves them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from notebook_tools.core.errors import ToolError
from notebook_tools.store.entry import Entry
from notebook_tools.workers.runtime_names import ISOLATED, is_from_an_index

_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


def needed_by(entries: Iterable[Entry], tell: Callable[[str], None]) -> list[str]:
    """One requirement for each distribution. A tool that has an environment of its own needs nothing in this one.

    Of several pinned versions, the one that wrote a saved value wins, or else the newest. `tell` is given a note.
    """
    pins, saved, others = defaultdict[str, set[Version]](set), defaultdict[str, set[Version]](set), set[str]()
    for entry in (each for each in entries if each.runtime in (None, ISOLATED)):
        for_values = {need for value in entry.saved for need in value.needs}
        for text in entry.requirements:
            requirement = _parsed(text, entry)
            name = str(canonicalize_name(requirement.name))
            exact = [specifier for specifier in requirement.specifier if specifier.operator == "=="]
            if not (requirement.specifier or requirement.url) or not is_from_an_index(text):
                tell(f"{entry.name} needs {name}, which is not known to come from an index. Install that yourself.")
            elif exact and "*" not in exact[0].version:
                (saved if text in for_values else pins)[name].add(Version(Version(exact[0].version).public))
            else:
                others.add(text)
    for name in {*pins, *saved}:
        versions, chosen = pins[name] | saved[name], max(saved[name] or pins[name])
        listed = " and ".join(map(str, sorted(versions)))
        if len({version.release[:2] for version in saved[name]}) > 1:
            raise ToolError(f"Saved values need both of {name} {listed}. Publish their tools again in one environment.")
        if len(versions) > 1:
            tell(f"Tools were published with {name} {listed}. {chosen} is taken.")
        others.add(f"{name}=={chosen}")
    return sorted(others)


def _parsed(text: str, entry: Entry) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise ToolError(f"A requirement of {entry.name!r} is not valid. Publish the tool again.") from None


def is_met(text: str) -> bool:
    """Whether this environment satisfies the requirement `text`."""
    requirement = Requirement(text)
    found = next(iter(metadata.distributions(name=requirement.name)), None)
    return found is not None and requirement.specifier.contains(found.version, prereleases=True)


def with_dependencies(requirements: Iterable[str]) -> list[str]:
    """Pins for these requirements and their transitive dependencies on Linux, as far as they are installed here."""
    pending, seen, pins = [Requirement(text) for text in requirements], set[tuple[str, str]](), set[str]()
    for requirement in pending:  # the list grows as dependencies are found
        name = canonicalize_name(requirement.name)
        if not is_met(str(requirement)):
            continue
        found = metadata.distribution(name)
        pins.add(f"{name}=={Version(found.version).public}")
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, found.requires or ())
                pending += [
                    each for each in needs if not each.marker or each.marker.evaluate(_LINUX | {"extra": extra})
                ]
    return sorted(pins)
