"""What is kept out of traces and reports: secrets, the values of `redact_fields`, and personal data."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from notebook_tools.core.masking import MASK, mask_answer, mask_fields
from notebook_tools.core.results import ToolResult, success
from notebook_tools.core.secrets import secrets_in

# The most values learned from one result, which is more than a model is shown. They are taken from the end of what
# the search finds, since it meets the first rows last.
_MAX_LEARNED = 20_000


class Redactor:
    """Masks JSON data. A value that it has seen under one of `fields` is masked wherever else it turns up."""

    def __init__(
        self, secrets: Collection[str], fields: frozenset[str], pii: Callable[[str], str] | None = None
    ) -> None:
        self.secrets, self.fields, self._pii = frozenset(secrets), fields, pii

    def __bool__(self) -> bool:
        return bool(self.secrets or self.fields or self._pii)

    @property
    def hides_data(self) -> bool:
        """Whether the author has asked for more than secrets to be kept out of the trace."""
        return bool(self.fields or self._pii)

    def learn(self, value: Any) -> None:
        """Treat as secrets the values that `value` holds under `fields`, including those in embedded JSON text."""
        if self.fields:
            self.secrets = self.secrets.union(secrets_in("", _unpacked(value), fields=self.fields, guess=False))

    def result_text(self, result: ToolResult) -> str:
        """Learn from a result, and give its text with the fields masked, even where the model read it as a table."""
        if not self.fields or result.error:
            return result.text
        value = result.value
        found = secrets_in("", _unpacked(value), fields=self.fields, guess=False)
        self.secrets = self.secrets.union(text for text in found[-_MAX_LEARNED:] if text in result.text)
        masked = mask_fields(value, self.fields)
        return result.text if masked == value else success(masked, ()).text

    def __call__(self, value: Any) -> Any:
        value = mask_answer(mask_fields(value, self.fields) if self.fields else value, self.secrets)
        return self._walk(value) if self.fields or self._pii else value

    def _walk(self, item: Any) -> Any:
        if isinstance(item, str):
            text = _assignments(self.fields).sub(rf"\1\2{MASK}", item) if self.fields else item
            return self._pii(text) if self._pii else text
        if isinstance(item, dict):
            return {self._walk(key): self._walk(member) for key, member in item.items()}
        if isinstance(item, list | tuple):
            return [self._walk(member) for member in item]
        is_personal = type(item) is int and self._pii is not None and self._pii(str(item)) == MASK
        return MASK if is_personal else item


def _unpacked(value: Any) -> Any:
    """`value`, with each string of JSON in it paired with its parsed form. Truncated JSON is parsed in part."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError, TypeError):
            return [value, _unpacked(from_json(value, allow_partial="trailing-strings"))]
    if isinstance(value, dict):
        return {key: _unpacked(member) for key, member in value.items()}
    return [_unpacked(member) for member in value] if isinstance(value, list | tuple) else value


@lru_cache(maxsize=64)
def _assignments(fields: frozenset[str]) -> re.Pattern[str]:
    """Matches `field: value` and `field="value"` in prose, code and broken JSON. The value is outside the groups."""
    names = "|".join(map(re.escape, fields))
    return re.compile(
        rf"""(?ix) ( (?<!\w) (?:{names}) \\?["']? [ ]* [:=] [ ]* ) (?: (\\?["']) (?:(?!\2) (?:\\.|[^\n]))*
        | (?:(?:Bearer|Basic)[ ])? [^\s,;&"'(){{}}\[\]]+ )"""
    )
