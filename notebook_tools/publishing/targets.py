"""Finding the names by which a tool's entry refers to its parts: its function or object, set-up and hidden values."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from notebook_tools.core.definition import Spec
from notebook_tools.core.injection import InjectedArg, is_large
from notebook_tools.core.run_position import Moment
from notebook_tools.publishing.modules import MISSING, file_text, home_of, is_library
from notebook_tools.publishing.plain import NotPlain, decode, encode
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.credentials import typed_credentials
from notebook_tools.publishing.slicing.flow import END, Step
from notebook_tools.publishing.slicing.history import listing_of
from notebook_tools.publishing.slicing.literal import is_hard_coded, own_literal
from notebook_tools.publishing.slicing.slicer import Slicer
from notebook_tools.publishing.support import restore
from notebook_tools.publishing.syntax import Comprehension, argument, called_name, is_block, text_of
from notebook_tools.publishing.tool_sources import is_as_constructed, main_namespace, name_in, own_attributes
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool

_LAST = 1e9  # a position after every step

Role = Callable[[ast.Call], ast.expr | None]
"""Picks, from a call in the history, the expression that may have given a part."""


class Namer:
    """Gives each part of a tool a name, and asks the slicer for whatever defines that name.

    Args:
        given: The globals of code that is published as it stands, where a part may have a name already.
        slicer: Returns the slicer. It is called only for a part that is not in `given`.
    """

    def __init__(self, given: Mapping[str, Any], slicer: Callable[[], Slicer], root: Path) -> None:
        self._given, self._slicer, self._root = given, slicer, root

    def target(self, origin: Origin) -> str:
        """The name of the function, the `Tool` class or instance, or the method."""
        if origin.target is None:
            return origin.attribute
        if origin.style == "method":
            made = [
                _argument_role(0, "obj", "type", of="createFrom|from_object"),
                _constructor_role(type(origin.owner)),
            ]
            return f"{self.of(origin.owner, _snake_case(type(origin.owner).__name__), *made)}.{origin.attribute}"
        if origin.style == "subclass" and not self._given and (name := self._restored(origin.target)):
            return name
        if origin.style == "subclass":
            is_class = is_as_constructed(origin.target) and not isinstance(origin.init, MethodType)
            subject = type(origin.target) if is_class else origin.target
            return self.of(subject, _snake_case(origin.attribute), _constructor_role(type(origin.target)))
        if not self._given and objects.function_of(self._slicer().live.get(origin.attribute)) is origin.target:
            self._slicer().want(origin.attribute, as_function=True)
            return origin.attribute
        stem = origin.attribute if origin.attribute.isidentifier() else "function"
        return self.of(origin.target, stem, _argument_role(3, "executor", of="Tool"), _argument_role(0, of="tool$|^$"))

    def _restored(self, tool: Tool) -> str:
        """Define a variable that rebuilds a tool of a library's class from its attributes, and return its name.

        Empty for the author's own class, or if the attributes are not plain data.
        """
        state = {name: part for name, part in own_attributes(tool).items() if name != "name"}
        if not is_library(type(tool).__module__):
            return ""
        try:
            keywords = "".join(f", {name}={encode(part, self._root)}" for name, part in state.items())
        except NotPlain:
            return ""
        names = [self.of(each, "") for each in (restore, type(tool), *([Path] if "Path(" in keywords else []))]
        name = self._slicer().define(_snake_case(type(tool).__name__), f"{names[0]}({names[1]}{keywords})", _LAST, tool)
        self._slicer().want(name)
        return name

    def init(self, origin: Origin, spec: Spec, target: str) -> str | None:
        """The name of the init function."""
        if origin.init is None:
            return spec.initFunction and getattr(spec.initFunction, "__name__", str(spec.initFunction))
        if isinstance(origin.init, MethodType) and any(
            origin.init.__self__ is each for each in (origin.owner, origin.target)
        ):
            return f"{target.rpartition('.')[0] or target}.{origin.init.__name__}"
        return self.of(origin.init, "set_up", _argument_role(None, "initFunction"))

    def factory(self, hidden: InjectedArg) -> str:
        """The name of an argument's factory."""
        return self.of(hidden.factory, f"make_{hidden.name}", _injected_arg_role(hidden, 4, "factory"), made=hidden)

    def variable(self, hidden: InjectedArg, tool: Tool) -> str:
        """The name of the global that has an argument's value."""
        value = hidden.current()
        if self._given.get(name := hidden.expression or hidden.name, MISSING) is value:
            return name
        if (holder := name_in(self._given, objects.function_of(tool))) and self._is_made_by_module(hidden, tool):
            return name_in(self._given, value) or f"{holder}.{hidden.name}"
        name = self._variable(hidden)
        self._slicer().want(name)
        return name

    def _is_made_by_module(self, hidden: InjectedArg, tool: Tool) -> bool:
        """Whether importing the tool's module also makes this hidden argument."""
        is_held = tool.origin.style != "source" and any(each is tool for each in self._given.values())
        return is_held and hidden.name not in tool._tool_state.edits

    def _variable(self, hidden: InjectedArg) -> str:
        slicer, value = self._slicer(), hidden.current()
        if hidden.namespace is slicer.notebook.home:
            return hidden.name
        is_object = bool(objects.mutable_ids(value)) or objects.is_handle(value)
        held = name_in(slicer.live, value) if is_object else ""
        return held or self._from_history(value, hidden.name, [_injected_arg_role(hidden, 1, "defaultValue")], hidden)

    def is_own_data(self, hidden: InjectedArg, tool: Tool) -> bool:
        """Whether an argument's value may be a literal: the author's code alone made it, and it is not shared."""
        value = hidden.current()
        with suppress(NotPlain):
            if hidden.expression is not None and decode(hidden.expression, self._root) == value:
                return True
        if isinstance(value, Path) or type(value).__name__ == "File":
            return True
        if self._given and self._is_made_by_module(hidden, tool):
            return not objects.mutable_ids(value) and is_hard_coded(
                value, [listing_of(file_text(self._given.get("__file__", ""))).tree]
            )
        slicer = self._slicer()
        if is_large(value) or (objects.mutable_ids(value) and name_in(slicer.notebook.live, value)):
            return False
        name = self._variable(hidden)
        if name in slicer.choices.freeze | slicer.choices.recompute or hidden.name in slicer.choices.freeze:
            return False
        if slicer.flow.at(name) is None:
            return is_hard_coded(value, slicer.notebook.trees())
        is_secret = any(typed_credentials(step.statement.text, slicer.live) for step in slicer.whole_trace(name))
        return bool(own_literal(name, slicer)) and not is_secret

    def of(self, value: Any, stem: str, *roles: Role, made: InjectedArg | None = None) -> str:
        """A name for any part. A part with no name gets a variable named after `stem`, bound to its expression."""
        if name := name_in(self._given, value):
            return name
        slicer = self._slicer()
        name = name_in(slicer.live, value)
        if isinstance(value, MethodType) and not name:
            return f"{self.of(value.__self__, 'owner', _constructor_role(type(value.__self__)))}.{value.__name__}"
        if type(value) is FunctionType and (
            not name or (name != value.__name__ and objects.is_tool(slicer.live.get(name)))
        ):
            name = self._defined(value) or name
        if not name and (home := home_of(value, self._root)) and objects.is_code(value):
            name = slicer.define(home[1], "", -1, value)
        name = name or self._from_history(value, stem, roles, made)
        slicer.want(name.partition(".")[0], as_function=True)
        return name

    def _defined(self, function: FunctionType) -> str:
        """The name of a function whose `def` is in the history, though that name may now mean something else."""
        slicer = self._slicer()
        step = slicer.step_that_defined(function)
        if step is None:
            return ""
        if slicer.flow.at(function.__name__) is step.outputs[function.__name__]:
            slicer.live[function.__name__] = function
            return function.__name__
        return slicer.define(f"{function.__name__}_function", function.__name__, step.position + 0.5, function)

    def _from_history(self, value: Any, stem: str, roles: Sequence[Role], made: InjectedArg | None) -> str:
        """A variable for a value that has no name, bound to the expression that `roles` find in the history."""
        slicer = self._slicer()
        if known := next(
            (name for name, held in slicer.live.maps[0].items() if held is value and name.startswith(stem)), ""
        ):
            return known
        is_main = slicer.notebook.home is main_namespace()
        text, position = self._expression(roles, made.moment if made and is_main else None)
        if made and made.expression and is_main:
            earlier = [step.position for step in slicer.flow.steps if step.statement.moment.cell <= made.moment.cell]
            text, position = made.expression, max(earlier, default=0) + 0.5
        version = slicer.flow.at(text, position)
        if version is not None and version is slicer.flow.at(text) and slicer.live.get(text, MISSING) is value:
            return text
        return slicer.define(stem, text, position, value)

    def _expression(self, roles: Sequence[Role], moment: Moment | None) -> tuple[str, float]:
        """The text and position of the latest expression that `roles` find. `moment` limits it to one statement."""
        steps = self._slicer().flow.steps
        if moment is not None:
            same = [
                step for step in steps if step.statement.moment.cell == moment.cell and step.statement.moment >= moment
            ]
            steps = [step for step in same if step.statement.moment == same[0].statement.moment]
        for role in roles:
            for step in reversed(steps):
                if found := next(filter(None, map(role, _calls_in(step))), None):
                    text = step.statement.listing.text_of(found)
                    return f"({text})" if "\n" in text else text, step.position - 0.5
        return "", END


def _calls_in(step: Step) -> list[ast.Call]:
    """The calls that a statement makes once, in its own scope, its `@tool(...)` included."""
    node = step.statement.node
    pending: list[ast.AST] = [] if is_block(node) else list(getattr(node, "decorator_list", [node]))
    for each in pending:  # grows
        pending += () if isinstance(each, Comprehension | ast.Lambda) else ast.iter_child_nodes(each)
    return [each for each in pending if isinstance(each, ast.Call)]


def _argument_role(position: int | None, *keywords: str, of: str = "") -> Role:
    """The role of an argument, by position or keyword, in a call whose name matches the pattern `of`."""
    return lambda call: argument(call, position, *keywords) if re.search(of, called_name(call)) else None


def _constructor_role(kind: type) -> Role:
    """The role of a call that constructs this class."""
    return lambda call: call if called_name(call) == kind.__name__ else None


def _injected_arg_role(hidden: InjectedArg, position: int, keyword: str) -> Role:
    """The role of an argument in the `InjectedArg(...)` call that made `hidden`."""

    def role(call: ast.Call) -> ast.expr | None:
        is_it = called_name(call) == "InjectedArg" and text_of(argument(call, 0, "name")) == hidden.name
        return argument(call, position, keyword) if is_it else None

    return role


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
