"""Keeping secrets out of the registry and out of saved values."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from notebook_tools.core.secrets import secrets_in, secrets_in_code
from notebook_tools.publishing.fingerprint import Fingerprint
from notebook_tools.publishing.hidden import distinctive_secrets, held_secrets, known_secrets
from notebook_tools.publishing.saving import Unsaveable
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.credentials import CREDENTIAL_FIX, typed_credentials, used_as_credentials
from notebook_tools.publishing.slicing.flow import Step, variables_read
from notebook_tools.publishing.slicing.slicer import Slicer
from notebook_tools.publishing.syntax import called_name
from notebook_tools.tools.tool import Tool

_WORDS_OF_A_SENTENCE = 4


def typed_into(
    slicer: Slicer, kept: Sequence[Step], tool: str, credentials: Mapping[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """The names that would put a credential into the source, each with the reason to refuse it.

    `credentials` is what `credentials_among` gives.
    """
    for step in kept:
        for credential in typed_credentials(step.statement.text, slicer.live):
            name = min(step.body.binds, default=credential.name or tool)
            called = f", `{credential.name}`," if credential.name not in ("", name) else ""
            yield name, f"has a credential{called} in {step.statement.place_of(credential.line)}. {CREDENTIAL_FIX}"
    for name, value in slicer.values.items():
        if name not in credentials and value.form != "literal":
            continue
        steps = slicer.whole_trace(name)
        is_read = slicer.sources(steps) or any(key[0] == "$" for step in steps for key in step.inputs)
        if (name in credentials and not is_read) or (value.form == "literal" and typed_behind(slicer, steps)):
            place = f", and written in {steps[-1].statement.place}" if steps else ""
            yield name, f"is or holds a credential{place}. {CREDENTIAL_FIX}"


def credentials_among(slicer: Slicer, kept: Sequence[Step]) -> dict[str, list[str]]:
    """The credentials in the tool's values: by their name, by their shape, or by what the code hands them to."""
    handed_over = {name for step in kept for name in used_as_credentials(step.statement.text, slicer.live)}
    values = {name: slicer.live[name] for name in slicer.values if name in slicer.live}
    found = {
        name: [held] if name in handed_over else secrets_in_code(name, held)
        for name, held in values.items()
        if not objects.is_code(held)
    }
    return {name: texts for name, texts in found.items() if texts}


def typed_behind(slicer: Slicer, steps: Iterable[Step]) -> list[str]:
    """The credentials that are typed into these steps."""
    return [each.text for step in steps for each in typed_credentials(step.statement.text, slicer.live)]


def secrets_to_keep_out(slicer: Slicer, tool: Tool, names: Sequence[str], found: Fingerprint) -> list[str]:
    """The texts that must not be in the saved file of these values. Raises `Unsaveable` if one is itself a secret."""
    values = {name: slicer.live[name] for name in names}
    steps = [step for name in names for step in slicer.whole_trace(name)]
    is_text = any(isinstance(held, str | bytes | int | float) for held in values.values())
    marked = [each.current() for each in tool.nonLlmKwargs if each.secret and not objects.is_data(each.current())]
    is_marked = any(each is held for each in marked for held in values.values())
    is_named = any(secrets_in_code(name, held) for name, held in values.items())
    is_asked_for = is_text and any(called_name(call) == "getpass" for step in steps for call in step.calls())
    if found.secrets or is_marked or is_named or is_asked_for:
        raise Unsaveable("it holds a secret")
    variables = {name: os.environ.get(name, "") for name in variables_read(steps)}
    if variables and any(_may_be_made_of(held, variables.values()) for held in values.values()):
        raise Unsaveable("it comes from the environment")
    # A table may well have the region or the year that a variable chose.
    is_table = all(objects.is_data(held) and type(held).__module__ != "builtins" for held in values.values())
    read = [
        text for name, text in variables.items() if secrets_in(name, text) or not (is_table or os.path.exists(text))
    ]
    named = [text for name, held in slicer.live.items() if type(held) is str for text in secrets_in_code(name, held)]
    known = [*known_secrets(slicer.root), *held_secrets(tool), *typed_behind(slicer, steps), *named]
    return [*read, *distinctive_secrets(known)]


def _may_be_made_of(value: object, variables: Collection[str]) -> bool:
    """Whether a value may be a secret derived from environment variables: a short text, or a number in one."""
    if isinstance(value, str | bytes):
        return len(value.split()) < _WORDS_OF_A_SENTENCE
    return isinstance(value, int | float) and str(value) in variables
