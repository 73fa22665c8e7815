"""Tools inside their worker. Each public method of `Hosted` is a request of the host.

Calls take the same `CallPath` here as in any process. Only the limits are left to the host, which can enforce them.
"""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from notebook_tools.core.arguments import Invalid, problems_of
from notebook_tools.core.call import CallPath
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.core.definition import CURRENT_RUNTIME, JsonSchema, Spec
from notebook_tools.core.errors import CallError, Refusal
from notebook_tools.core.injection import InjectedArg, StoredVariable
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.loops import collect, finish, run_sync
from notebook_tools.core.masking import mask_exception
from notebook_tools.core.once import Once
from notebook_tools.core.repair import Problems
from notebook_tools.core.results import MAX_ITEMS, within_limit
from notebook_tools.publishing.loading import Loader
from notebook_tools.publishing.making import MissingName
from notebook_tools.tools.native import function_named
from notebook_tools.tools.origin import find_init
from notebook_tools.tools.tool import Tool
from notebook_tools.workers.crossing import Crossing, Raised, stays_in_runtime
from notebook_tools.workers.messages import SMALL, Hidden, Loading, Outline, Variables, home_of

if TYPE_CHECKING:
    from notebook_tools.core.approval import Request
    from notebook_tools.workers.service import Host


class Hosted:
    """The tools of one worker: one, or several that share a module or an object."""

    def __init__(self, host: "Host") -> None:
        self._host = host
        self._tools: dict[int, HostedTool] = {}
        self._loaders: dict[Path, Loader] = {}
        self._variables: Variables = {}
        self._caller: tuple[str, bool] | None = None

    def enter(self, runtime: str, folders: Sequence[str]) -> None:
        """Take on the runtime's name, and the project's folders to import from."""
        os.environ[CURRENT_RUNTIME] = runtime
        sys.path[:0] = [folder for folder in folders if folder not in sys.path]

    def load(self, number: int, loading: Loading, variables: Variables, cwd: str) -> Outline | Raised:
        """Run a tool's code, and describe it."""
        self._follow(variables, cwd)
        try:
            tool = _loaded(loading, self._loaders.setdefault(loading.root, Loader(loading.root)))
        except Exception as error:
            crossing = Crossing(None, (), _unknown, loading.same_python)
            return Raised.of(error, crossing, [text for text in variables.values() if text])
        self._tools[number] = HostedTool(self._host, tool, loading)
        return Outline.of(tool.implementation, home_of(tool.origin))

    def tell(self, number: int, request: str, *arguments: Any) -> Any:
        """Pass a request on to one of the tools."""
        return getattr(self._tools[number], request)(*arguments)

    def run(self, number: int, variables: Variables, cwd: str, agent: str, is_super: bool, *arguments: Any) -> Any:
        """Call one of the tools, with its own variables in the environment and no other's."""
        self._follow(variables, cwd)
        if (agent, is_super) != self._caller:  # it stays the caller until there is another
            calling_as(Caller(agent, is_super, attended=False, relay=self._ask_host)).__enter__()
            self._caller = agent, is_super
        return self._tools[number].run(*arguments)

    def _ask_host(self, request: "Request") -> None:
        if refusal := self._host.ask(replace(request, consent=None)):
            raise Refusal(*refusal)

    def _follow(self, variables: Variables, cwd: str) -> None:
        os.chdir(cwd)
        if variables != self._variables:
            for name in self._variables:
                os.environ.pop(name, None)
            os.environ.update({name: text for name, text in variables.items() if text is not None})
            self._variables = variables


class HostedTool:
    """Holds one tool, its injected values, and what its set-up has made."""

    _path: CallPath

    def __init__(self, host: "Host", tool: Tool, loading: Loading) -> None:
        self._host, self._tool = host, tool
        self._held: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        home = home_of(tool.origin)
        installed = not (loading.code.module or ".py").endswith(".py")  # such a module has one name everywhere
        self._crossing = Crossing(
            home.get("__name__"), () if installed else home, home.__getitem__, loading.same_python
        )
        if (init := tool.implementation.init) is not None:
            tool.implementation.init = self._set_up(init)
        arguments = tool.definition.spec.nonLlmKwargs
        self._factories = {each.name: self._set_up(each.made) for each in arguments if each.made}
        self._variables = {each.name: each for each in arguments if each.has_source and not each.made}
        tool.examples, tool.timeout, tool.rate_limit = (), None, None

    def _set_up(self, function: Callable[[], Any]) -> Once:
        def off_the_clock() -> Any:
            with self._host.off_the_clock():
                return finish(function)

        return Once(off_the_clock)

    def configure(self, hidden: Sequence[Hidden], redact_fields: Sequence[str]) -> None:
        """Follow the host's options. What set-up has made is kept."""
        tool = self._tool
        tool.nonLlmKwargs, tool.redact_fields = [self._argument(each) for each in hidden], redact_fields
        self._path = tool.call_path

    def _argument(self, hidden: Hidden) -> InjectedArg:
        if hidden.made and hidden.name not in self._factories:  # it is a global of the tool's code
            return self._variables[hidden.name]
        return InjectedArg(
            hidden.name,
            noDefaults=hidden.supplied,
            env=hidden.env and StoredVariable(hidden.env),
            secret=hidden.secret,
            env_type=hidden.env_type,
            factory=self._factories[hidden.name].__call__ if hidden.made else None,
            namespace=self._values if hidden.sent else None,
        )

    def problems(self, schema: JsonSchema, data: Kwargs) -> Problems:
        """What the tool's own types find wrong with arguments."""
        try:
            self._tool.implementation.inputs.validators(schema).from_json(data)
        except ValidationError as error:
            return problems_of(error)
        except Invalid as error:
            return error.problems
        return {}

    def hold(self, name: str, data: bytes) -> Raised | None:
        """Keep a value for the calls that follow. Under the empty name, the arguments of the next one."""
        self._held.pop(name, None)
        try:
            self._held[name] = self._crossing.loads(data)
        except Exception as error:
            return Raised.of(error, self._crossing, ())
        return None

    def run(self, way: str, arguments: Any, small: Kwargs, held: list[str], given: list[str]) -> Any:
        """Call the tool. `small` and `held` are the injected values, of which the caller gave those named `given`."""
        values = self._values
        if values or small or held:
            values.clear()
            values.update(small)
            values.update({name: self._held[name] for name in held})
        injected = {name: values[name] for name in given} if given else None
        if way == "invoke":
            result = self._path.invoke(arguments, injected)
            return result if result.error or result.images or result.masked else (result.text, result.value)
        args, kwargs = arguments or self._held.pop("")
        return self._for_author(way, args, kwargs, injected)

    def _for_author(self, way: str, args: tuple[Any, ...], kwargs: Kwargs, injected: Any) -> Any:
        """The kind of value and its pickle, or else the exception."""
        path, kwargs = self._path, kwargs | (injected or {})
        try:
            kind, value = _unrolled(path.call(kwargs) if way == "call" else path.plain(args, kwargs))
            return ("small", value) if type(value) in SMALL else (kind, self._pickled(value))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            secrets = path.collector.all(injected)
            raised = CallError(error.code, error.message) if isinstance(error, Refusal) else error
            mask_exception(raised, secrets)
            return Raised.of(raised, self._crossing, secrets)

    def _pickled(self, value: Any) -> bytes:
        try:
            return self._crossing.dumps(value)
        except Exception as error:
            raise stays_in_runtime(f"{type(error).__name__}: {error}") from None


def _unknown(name: str) -> Any:
    raise NameError(name)


def _loaded(loading: Loading, loader: Loader) -> Tool:
    code = loading.code
    loader.entries = list(loading.group)
    loader.saved.update(loading.saved)
    if loading.hidden is None:
        return loader.load(code)
    hidden = [InjectedArg(name, noDefaults=True) for name in loading.hidden]
    try:
        return loader.load(code, Spec(nonLlmKwargs=hidden), compare=False)
    except MissingName as error:
        if code.style == "function":  # nothing is published, so use the author's words
            function_named(code.name, code.attribute, error.namespace)
            find_init(code.name, Spec(initFunction=code.init), error.namespace.get)
        raise


def _unrolled(value: Any) -> tuple[str, Any]:
    """Code that is under way cannot leave its process, so it is run to its end."""
    if type(value) is CoroutineType:
        value = run_sync(value)
    if type(value) is GeneratorType:
        return "generator", within_limit(list(islice(value, MAX_ITEMS + 1)))
    if type(value) is AsyncGeneratorType:
        return "async generator", within_limit(run_sync(collect(value, MAX_ITEMS + 1)))
    return "value", value
