"""Binding a Type declaration to the Python class that implements it."""

import functools
import inspect
import keyword
from collections.abc import Callable
from typing import Any

from notebook_tools.core.docstrings import parse_docstring
from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.injection import UNSET
from notebook_tools.core.inspecting import signature_of
from notebook_tools.tools.declarations import Argument, Declaration, Method

_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class _Mismatch(Exception):
    pass


def bind(declaration: Declaration, impl: type) -> type:
    """A subclass of `impl` whose methods have the declared signatures and documentation.

    It keeps the declaration's text as `__c3_declaration__`.
    """
    if not isinstance(impl, type):
        raise DefinitionError(f"Type {declaration.name} must be implemented by a class, not a {type(impl).__name__}.")
    members: dict[str, Any] = {"__module__": impl.__module__, "__doc__": declaration.doc or impl.__doc__}
    problems = []
    for method in declaration.methods:
        try:
            members[method.name] = _declared(method, impl)
        except _Mismatch as mismatch:
            problems.append(f"Line {method.line}: {mismatch}")
    if problems:
        raise DefinitionError("\n".join([f"Type {declaration.name} does not match {impl.__name__}.", *problems]))
    return type(declaration.name, (impl,), {**members, "__c3_declaration__": declaration.text})


def _declared(method: Method, impl: type) -> Any:
    label = f"{impl.__name__}.{method.name}"
    member = inspect.getattr_static(impl, method.name, None)
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    if not callable(function):
        raise _Mismatch(f"{label} is not a method.{did_you_mean(method.name, vars(impl))} Define it.")
    own = list(signature_of(function).parameters.values())
    first = own[0].name if own else ""
    is_static = isinstance(member, staticmethod) or not own or any(a.name == first for a in method.arguments)
    is_class = not is_static and (isinstance(member, classmethod) or first == "cls")
    if method.is_member and (is_static or is_class):
        raise _Mismatch(f"{method.name} is a member function, so {label} must be an ordinary method that takes self.")
    if not method.is_member and not (is_static or is_class):
        raise _Mismatch(f"{label} takes an object. Make it a @staticmethod, or declare it as `member function`.")
    receiver = [] if is_static else [inspect.Parameter(first, inspect.Parameter.POSITIONAL_ONLY)]
    wrapper = _wrap(function, method, receiver, _match(method, own[len(receiver) :], label))
    return staticmethod(wrapper) if is_static else classmethod(wrapper) if is_class else wrapper


def _match(method: Method, own: list[inspect.Parameter], label: str) -> list[inspect.Parameter]:
    """The declared parameters, if the function can take just those."""
    named = {p.name: p for p in own if p.kind not in (*_VARIADIC, p.POSITIONAL_ONLY)}
    declared = [argument.name for argument in method.arguments]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
    if strangers := [name for name in declared if keyword.iskeyword(name) or not (name in named or takes_any)]:
        raise _Mismatch(f"{label} has no keyword parameter {strangers[0]!r}. Give both the same parameters.")
    if missing := [p.name for p in own if p.default is _EMPTY and p.kind not in _VARIADIC and p.name not in declared]:
        raise _Mismatch(f"{label} needs {missing[0]!r}, which is not declared. Give both the same parameters.")
    if unknown := parse_docstring(f"\n{method.doc}").parameters.keys() - set(declared):
        raise _Mismatch(f"the comment has @param {min(unknown)}, which {method.name} does not take. Correct its name.")
    parameters: list[inspect.Parameter] = []
    for argument in method.arguments:
        parameter = _parameter(argument, named[argument.name].default if argument.name in named else _EMPTY)
        # Python lets a required parameter follow an optional one only as a keyword.
        follows = parameters and parameters[-1].default is not _EMPTY and parameter.default is _EMPTY
        as_keyword = follows or (parameters and parameters[-1].kind is parameter.KEYWORD_ONLY)
        parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY) if as_keyword else parameter)
    return parameters


def _parameter(argument: Argument, own_default: Any) -> inspect.Parameter:
    default, annotation = argument.default, argument.annotation
    if default is UNSET:
        default = _EMPTY if argument.required else None if own_default is _EMPTY else own_default
    if default is None and annotation is not Any:
        annotation |= None
    return inspect.Parameter(
        argument.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )


def _wrap(
    function: Callable[..., Any], method: Method, receiver: list[inspect.Parameter], parameters: list[inspect.Parameter]
) -> Callable[..., Any]:
    signature = inspect.Signature([*receiver, *parameters], return_annotation=method.returns or _EMPTY)

    @functools.wraps(function)
    def declared(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return function(*args[: len(receiver)], **{p.name: bound.arguments[p.name] for p in parameters})

    declared.__signature__ = signature  # type: ignore[attr-defined]
    declared.__doc__ = f"\n{method.doc}" if method.doc else function.__doc__
    return declared
