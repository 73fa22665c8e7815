"""Checking JSON data against a JSON Schema that has no Python type behind it."""

from collections.abc import Callable
from datetime import datetime
from itertools import islice
from typing import Any

from jsonschema_rs import Draft202012Validator, ValidationError

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.repair import Problems

_MOST = 100


def checker(schema: JsonSchema, *, formats: bool = False) -> Callable[[Any], Problems]:
    """A function that lists where data breaks `schema`, without quoting the data. No `$ref` is ever fetched."""
    validator = Draft202012Validator(
        schema, validate_formats=formats, formats={"date-time": _is_moment}, mask="it", offline=True
    )

    def find_problems(data: Any) -> Problems:
        problems: Problems = {}
        if not validator.is_valid(data):
            for error in islice(validator.iter_errors(data), _MOST):
                problems |= _explain(error)
        return problems

    return find_problems


def _is_moment(text: str) -> bool:
    """Whether text is an ISO date and time. The time zone is optional, as it is for a `datetime` parameter."""
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False


def _explain(error: ValidationError) -> Problems:
    at, details = tuple(error.instance_path), error.kind.as_dict()
    if error.kind.name == "required":
        return {(*at, details["property"]): "is required."}
    fitting = [branch[0] for branch in details.get("context", ()) if branch and branch[0].kind.name != "type"]
    if len(fitting) == 1:  # only one branch of a union takes this type of value
        return _explain(fitting[0])
    return {at: f"{error.message.removeprefix('it ')[:300]}."}
