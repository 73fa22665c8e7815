"""Tools made from the methods of a class or an object."""

import builtins
import inspect
from functools import cached_property
from pathlib import Path
from typing import Any

from notebook_tools.core import definition
from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.implementation import Implementation
from notebook_tools.tools.native import checked_spec
from notebook_tools.tools.origin import Origin, find_init
from notebook_tools.tools.tool import Tool


class C3Method(Tool):
    """A tool that is a method. Its parameters and documentation are the method's own."""

    Spec = definition.Spec

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise DefinitionError("Make a C3Method with C3Method.createFromMethodName or createFromObjAndMethodName.")

    @classmethod
    def createFromMethodName(cls, type: Any, methodName: str, spec: definition.Spec | None = None) -> "C3Method":
        """A new tool from a static or class method."""
        if not isinstance(type, builtins.type):
            raise DefinitionError.of(
                methodName, ["type must be a class. For an object, use createFromObjAndMethodName."]
            )
        return cls.createFromObjAndMethodName(type, methodName, spec)

    @classmethod
    def createFromObjAndMethodName(
        cls, obj: Any, methodName: str, spec: definition.Spec | None = None, *, root: Path | None = None
    ) -> "C3Method":
        """A new tool from a method of one object, whose state it shares."""
        spec = checked_spec(methodName, spec)
        method = _method(obj, methodName)
        init = find_init(methodName, spec, lambda name: getattr(obj, name, None))
        origin = Origin("method", method, methodName, owner=obj, init=init)
        return cls.create(methodName, Implementation.of(method), spec, origin, root)


def public_methods(owner: Any) -> list[str]:
    """The public methods that can be called on a class or an object, in the order of their definition.

    No property is evaluated, and what pydantic's BaseModel brings along is left out.
    """
    kind = owner if isinstance(owner, type) else type(owner)
    classes = [base for base in reversed(kind.__mro__) if not base.__module__.startswith("pydantic.")]
    names = dict.fromkeys(name for base in classes for name in vars(base) if not name.startswith("_"))
    return [
        name for name in names if _is_method(inspect.getattr_static(owner, name)) and not _needs_object(owner, name)
    ]


def _is_method(member: object) -> bool:
    return isinstance(member, staticmethod | classmethod) or (callable(member) and hasattr(type(member), "__get__"))


def _needs_object(owner: Any, name: str) -> bool:
    member = inspect.getattr_static(owner, name, None)
    if not isinstance(owner, type) or isinstance(member, staticmethod | classmethod):
        return False
    return _is_method(member) and not inspect.isbuiltin(getattr(owner, name))


def _method(owner: Any, name: str) -> Any:
    label = owner.__name__ if isinstance(owner, type) else type(owner).__name__
    if _needs_object(owner, name):
        advice = f"Use createFromObjAndMethodName({label}(), {name!r})."
        raise DefinitionError.of(name, [f"{label}.{name} is an instance method, so it needs an object. {advice}"])
    is_property = isinstance(inspect.getattr_static(owner, name, None), property | cached_property)
    method = None if is_property else getattr(owner, name, None)
    if not callable(method):
        known = public_methods(owner)
        listed = f"Its methods are: {', '.join(known) or 'none'}."
        raise DefinitionError.of(name, [f"{label} has no method {name!r}.{did_you_mean(name, known)} {listed}"])
    return method
