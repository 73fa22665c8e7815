"""Hints on what would make a tool hard for a model to use."""

from collections.abc import Iterable
from typing import Any

from notebook_tools.core.credentials import is_credential_name

_TYPING = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_MANY_PARAMETERS = 12


def hints(description: str, schema: dict[str, Any]) -> list[str]:
    """Advice on a tool's description and filtered schema, each with its fix."""
    members = {name: member for name, member in schema.get("properties", {}).items() if isinstance(member, dict)}
    found = []
    if not description.strip():
        found.append("There is no description, and a model chooses tools by it. Add a docstring.")
    if untyped := _listed(name for name, member in members.items() if not _TYPING & member.keys()):
        found.append(f"No type for {untyped}, so a model may send anything. Add an annotation.")
    if bare := _listed(name for name, member in members.items() if not member.get("description")):
        found.append(f'No description for {bare}. Add one under `Args:` in the docstring, or `Annotated[T, "..."]`.')
    if secret := _listed(filter(is_credential_name, members)):
        found.append(f"The model is asked for {secret}, which looks like a credential. Hide it, and inject its value.")
    if len(members) > _MANY_PARAMETERS:
        found.append(f"{len(members)} parameters are a lot to get right. Hide those that a model need not choose.")
    return found


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
