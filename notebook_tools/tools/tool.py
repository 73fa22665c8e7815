"""The base of all tools."""

import os
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, SupportsIndex, Unpack

from notebook_tools import delegates
from notebook_tools.core.arguments import Arguments
from notebook_tools.core.call import CallPath
from notebook_tools.core.collector import Collector, stop_sharing
from notebook_tools.core.definition import OPTIONS, Definition, JsonSchema, Options, Spec, ToolPermission, is_elsewhere
from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.implementation import Implementation, define
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.once import shared_once
from notebook_tools.core.results import ToolResult
from notebook_tools.core.run_position import running_shell
from notebook_tools.core.schema import copy_json
from notebook_tools.core.trials import Trials
from notebook_tools.store.project import environment_of, project_root
from notebook_tools.tools import catalogue
from notebook_tools.tools.classes import from_executor, from_subclass
from notebook_tools.tools.edits import edits_to_keep, with_edits
from notebook_tools.tools.families import family_of
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.state import ToolState

_FIXED = ("name", "initFunction", "actionRequirement")


class _ToolOptions(Options, total=False):
    input_model: Any
    output_model: Any


class _Option:
    """An option as an attribute. A subclass shadows it with a plain value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tool: "Tool | None", owner: type) -> Any:
        if tool is None or not tool._is_complete():
            return None
        definition = tool.definition
        holder = definition if self._name in ("name", "description", "examples") else definition.spec
        value = getattr(holder, self._name)
        return list(value) if isinstance(value, list | tuple) else value


def _option() -> Any:
    """To a type checker an option is a plain attribute, which a subclass may set."""
    return _Option()


class _ToolType(ABCMeta):
    """Completes a subclass's instance after its own `__init__`, which need not call ours."""

    if not TYPE_CHECKING:

        def __call__(cls, *args, **kwargs):
            __tracebackhide__ = True
            tool = super().__call__(*args, **kwargs)
            if not tool._is_complete():
                tool._install(*from_subclass(tool), draft=cls.is_draft)
            return tool


class Tool(metaclass=_ToolType):
    """A function that a model can call.

    Subclass it, with options as class attributes and a sync or async `run(self, input)`, or construct it from a
    schema and an executor. `%%tool`, `@tool`, `NativePy` and `C3Method` make tools from functions and methods.
    Setting an option, such as `tool.timeout = 5`, takes effect at once.
    """

    name: str = _option()
    """What a model calls it."""
    description: str = _option()
    """What a model is told that it does."""
    nonLlmKwargs: Sequence[InjectedArg] = _option()
    """The arguments that are hidden from the model."""
    initFunction: str | Callable[[], Any] | None = _option()
    """A function, or its name, that runs once before the first call."""
    action: str | None = _option()
    """What a call does: `read`, `read_personal`, `write_or_delete`, `send_external` or `execute_code`."""
    examples: Sequence[Mapping[str, Any]] = _option()
    """Sample arguments."""
    permissions: Sequence[ToolPermission] = _option()
    """What it reaches, such as the network."""
    redact_fields: Sequence[str] = _option()
    """The names of fields whose values are secret."""
    timeout: float | None = _option()
    """The seconds that one call may take."""
    rate_limit: float | None = _option()
    """The most calls a second."""
    actionRequirement: str | None = _option()
    """The runtime that it runs in. None is the caller's process."""
    concurrency: int | None = _option()
    """How many of its calls may overlap when it is served."""
    input_model: Any = None
    """In a subclass, the pydantic model that `run` takes."""
    output_model: Any = None
    """In a subclass, the type that `run` returns."""

    is_draft: ClassVar[bool] = True
    """Whether a new instance of this class joins the catalogue."""

    _tool_state: ToolState

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        executor: Callable[..., Any] | None = None,
        **options: Unpack[_ToolOptions],
    ) -> None:
        """Make a tool from a function and, if you have one, a JSON Schema.

        Args:
            name: What a model calls it. By default, the executor's name.
            description: What a model is told that it does. By default, the executor's docstring.
            input_schema: A JSON Schema, or a map of properties. By default it is made from the executor's signature.
            executor: The sync or async function to run. It gets each argument as a keyword.
            **options: Any other option of `Spec`.
        """
        given: dict[str, Any] = {"name": name, "description": description, **options}
        if executor is None and input_schema is None and type(self) is not Tool:
            Spec.of({key: value for key, value in options.items() if key not in ("input_model", "output_model")})
            vars(self).update({key: value for key, value in given.items() if value is not None})
            return
        self._install(*from_executor(given.pop("name"), input_schema, executor, Spec.of(given)), draft=self.is_draft)

    @classmethod
    def create(
        cls, name: str, implementation: Implementation, spec: Spec, origin: Origin, root: Path | None = None
    ) -> Self:
        """A tool from its parts. `root` is the project whose `.env` it reads, by default the current one."""
        tool = cls.__new__(cls)
        tool._install(name, implementation, spec, origin, draft=cls.is_draft, root=root)
        return tool

    def _install(
        self, name: str, code: Implementation, spec: Spec, origin: Origin, *, draft: bool, root: Path | None = None
    ) -> None:
        """Give the tool its code and options. If they are invalid this raises, and an earlier version stays."""
        earlier = vars(self).get("_tool_state")
        edits = edits_to_keep(earlier.edits, earlier.declared, spec) if earlier and not spec.problems() else {}
        definition = define(name, code, with_edits(spec, edits, code) if edits else spec)
        declared = {argument.name: argument for argument in spec.nonLlmKwargs}
        if origin.init is not None:
            code.init = shared_once(origin.init)
        if code.runner is None and is_elsewhere(spec.actionRequirement):
            code.runner = delegates.runner_for(name, spec, origin, root)
        if earlier and earlier.implementation.runner is not None:
            earlier.implementation.runner.close()
        trials = Trials(is_recording=draft and not catalogue.is_paused() and code.runner is None)
        trials.count = earlier.trials.count if earlier else 0
        folder = os.fspath(root or os.getcwd())
        vars(self)["_tool_state"] = ToolState(definition, code, origin, folder, declared, edits, trials)
        vars(self).pop("call_path", None)
        self._share_secrets(is_draft=draft and not catalogue.is_paused())
        if draft:
            catalogue.add(self)

    def _is_complete(self) -> bool:
        return "_tool_state" in self.__dict__

    @property
    def definition(self) -> Definition:
        """All that is known of the tool without running it."""
        return self._tool_state.definition

    @property
    def implementation(self) -> Implementation:
        """Its code, and all of its parameters, hidden or not."""
        return self._tool_state.implementation

    @property
    def origin(self) -> Origin:
        """How it was written."""
        return self._tool_state.origin

    @property
    def trials(self) -> Trials:
        """Its latest calls in this process, which `publish()` repeats."""
        return self._tool_state.trials

    @property
    def parameters(self) -> JsonSchema:
        """The JSON Schema that the model sees."""
        return copy_json(self.definition.offered().parameters)  # type: ignore[no-any-return]

    @cached_property
    def call_path(self) -> CallPath:
        """The path that every call takes. It is built for the first call, and again after an edit."""
        state = self._tool_state
        runner = state.implementation.runner
        return (CallPath if runner is None else runner.call_path)(
            state.definition, state.implementation, self._collector()
        )

    def _action_family(self) -> str | None:
        """The declared action; else `write_or_delete` or `execute_code` if its code plainly does that."""
        state = self._tool_state
        if state.definition.spec.action is not None:
            return state.definition.spec.action
        shell = running_shell()
        cell = shell.execution_count if shell else 0  # a later one may define a helper again
        if state.family is None or state.family[0] != cell:
            state.family = cell, family_of(state.origin)
        return state.family[1]

    def _collector(self) -> Collector:
        """The collector of its secrets. It is made when first needed, and again after an edit."""
        state = self._tool_state
        if state.collector is None:
            spec, environment = state.definition.spec, cache(lambda: environment_of(project_root(state.folder)))
            state.collector = Collector(spec.nonLlmKwargs, spec.redact_fields, environment, state.implementation)
        return state.collector

    def _share_secrets(self, *, is_draft: bool) -> None:
        """Have every tool mask this one's hidden secrets. A draft's replace those of its earlier version."""
        state = self._tool_state
        state.collector = None
        key = (state.folder, state.definition.name) if is_draft else id(self)
        if state.definition.spec.nonLlmKwargs:
            self._collector().share(key)
        else:
            stop_sharing(key)

    def invoke(self, arguments: Arguments = None, injected: Mapping[str, Any] | None = None) -> ToolResult:
        """Run a model's call, whose arguments are JSON text or a dict. A failure is a result, not an exception.

        `injected` gives values for hidden arguments, for this call alone.
        """
        trial = self.trials.begin((arguments, injected))
        result = self.call_path.invoke(arguments, injected)
        return self.trials.end("invoke", trial, result) if trial else result

    async def ainvoke(self, arguments: Arguments = None, injected: Mapping[str, Any] | None = None) -> ToolResult:
        """As `invoke`. A sync tool runs on this thread, unless it has a timeout."""
        trial = self.trials.begin((arguments, injected))
        result = await self.call_path.ainvoke(arguments, injected)
        return self.trials.end("invoke", trial, result) if trial else result

    def call(self, /, **kwargs: Any) -> Any:
        """Call the tool from Python, with validation and limits. Gives the function's own value or exception."""
        __tracebackhide__ = True
        trial = self.trials.begin((), kwargs)
        value = self.call_path.call(kwargs)
        return self.trials.end("call", trial, value) if trial else value

    async def acall(self, /, **kwargs: Any) -> Any:
        """As `call`, to be awaited."""
        __tracebackhide__ = True
        trial = self.trials.begin((), kwargs)
        value = await self.call_path.acall(kwargs)
        return self.trials.end("call", trial, value) if trial else value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, without validation or limits. Hidden values and `Ctx` are filled in."""
        __tracebackhide__ = True
        trial = self.trials.begin(args, kwargs)
        value = self.call_path.plain(args, kwargs)
        return self.trials.end("__call__", trial, value) if trial else value

    def updateNonLlmKwargs(self, nonLlmKwargs: Iterable[InjectedArg]) -> Self:
        """Hide arguments, or change where hidden ones get their values. Those not named stay as they are."""
        updates = [nonLlmKwargs] if isinstance(nonLlmKwargs, InjectedArg | str) else list(nonLlmKwargs)
        if problems := Spec(nonLlmKwargs=updates).problems():
            raise DefinitionError.of(self.name, list(problems.values()))
        hidden = {argument.name: argument for argument in self.definition.spec.nonLlmKwargs}
        for update in updates:
            hidden[update.name] = update.over(hidden[update.name]) if update.name in hidden else update
        self._edit("nonLlmKwargs", list(hidden.values()))
        return self

    def removeNonLlmKwargs(self, names: Iterable[str]) -> Self:
        """Show hidden arguments to the model again. Naming one that is not hidden changes nothing."""
        hidden = {argument.name: argument for argument in self.definition.spec.nonLlmKwargs}
        revealed = [getattr(name, "name", name) for name in ([names] if isinstance(names, str) else names)]
        known = {*hidden, *self.implementation.inputs.parameters}
        if problems := [f"{n!r} is not hidden.{did_you_mean(str(n), hidden)}" for n in revealed if n not in known]:
            raise DefinitionError.of(self.name, [f"{p} Hidden are: {', '.join(hidden) or 'none'}." for p in problems])
        self._edit("nonLlmKwargs", [argument for name, argument in hidden.items() if name not in revealed])
        return self

    def _edit(self, option: str, value: Any) -> None:
        """Change one option in place, or raise and change nothing."""
        state = self._tool_state
        spec = replace(state.definition.spec, **{option: value})
        state.definition = define(self.name, state.implementation, spec, check_examples=option == "examples")
        hidden = {argument.name: argument for argument in spec.nonLlmKwargs}
        state.edits = {name: argument for name, argument in hidden.items() if argument is not state.declared.get(name)}
        if option in vars(self) or getattr(type(self), option) is not None:
            vars(self)[option] = value  # a subclass has it as a plain attribute
        if option in ("nonLlmKwargs", "redact_fields"):  # the same call may now have another answer
            state.trials.latest.clear()
        vars(self).pop("call_path", None)
        self._share_secrets(is_draft=catalogue.drafts().get(self.name) is self)
        catalogue.announce(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if (name not in OPTIONS and name not in _FIXED) or not self._is_complete():
            super().__setattr__(name, value)
        elif name in _FIXED:
            raise DefinitionError.of(self.name, [f"{name} is set when a tool is made. Make the tool again with it."])
        else:
            self._edit(name, value)

    def export(self, target: str, strict: bool = False, **options: Any) -> list[Any]:
        """As `Toolset.export`, for a list of this tool alone."""
        return delegates.Toolset([self]).export(target, strict, **options)

    def publish(
        self,
        registry: str | os.PathLike[str] | None = None,
        replace: bool = False,
        *,
        freeze: Iterable[str] | None = None,
        recompute: Iterable[str] | None = None,
        verify: bool = True,
    ) -> Self:
        """Write the tool, with all that it needs from the notebook, to the project's `tools.toml`.

        Args:
            registry: Another file or folder to write to.
            replace: Allows it to take the place of a tool of this name from another notebook.
            freeze: Variables to save as they are now. By default, those that it was last published with.
            recompute: Variables to make again at each load, however slow or changing. They are remembered too.
            verify: Whether to load the result in a fresh process first, and compare its values and answers.
        """
        delegates.publish([self], registry, replace, freeze=freeze, recompute=recompute, verify=verify)
        return self

    def unpublish(self, registry: str | os.PathLike[str] | None = None) -> Self:
        """Remove the tool from the project's `tools.toml`, or from `registry`."""
        delegates.unpublish([self.name], registry)
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A decorated function is pickled and copied by name, as the function was, and without its hidden values."""
        module, name = self.__module__, vars(self).get("__qualname__", "")
        # cloudpickle's workers do not have the notebook's names, so it is left to send the code itself.
        by_value = module == "__main__" and any(loaded.endswith("cloudpickle") for loaded in list(sys.modules))
        if getattr(sys.modules.get(module), name, None) is self and not by_value:
            return name
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        if not self._is_complete():
            return super().__repr__()
        return f"<{type(self).__name__} {self.name}({', '.join(self.definition.parameters.get('properties', ()))})>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return delegates.card_mimebundle(self)


def declared_by(tool: Tool) -> dict[str, InjectedArg]:
    """The arguments that a tool's own cell or decorator hides, whatever has been edited since."""
    return dict(state.declared) if (state := vars(tool).get("_tool_state")) else {}


def folder_of(tool: Tool) -> str:
    """The working directory in which a draft was made."""
    return tool._tool_state.folder


def collector_of(tool: Tool) -> Collector:
    """The collector of a tool's secrets. A published tool's code is not loaded for this."""
    return tool._collector()
