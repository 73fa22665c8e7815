"""Loading and calling tools inside a worker. Each public method of `WorkerTools` handles a request from the host.

Calls take the same `CallPath` here as in any process. Only the limits are left to the host, which can enforce them.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from notebook_tools.core.approval import Request
from notebook_tools.core.arguments import Invalid, problems_of
from notebook_tools.core.call import CallPath
from notebook_tools.core.collector import share_from_elsewhere
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.core.definition import CURRENT_RUNTIME, READING, JsonSchema, Spec
from notebook_tools.core.errors import CallError, Refusal
from notebook_tools.core.identity import call_identity
from notebook_tools.core.injection import InjectedArg, StoredVariable
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.loops import collect, run_sync
from notebook_tools.core.masking import mask_exception
from notebook_tools.core.repair import Problems
from notebook_tools.core.results import MAX_ITEMS, ToolResult, failure, with_value_up_to, within_limit
from notebook_tools.publishing.entries import code_of
from notebook_tools.publishing.loading import Loader, project_code
from notebook_tools.publishing.making import MissingName
from notebook_tools.store.project import environment_of
from notebook_tools.tools.native import function_named
from notebook_tools.tools.origin import find_init
from notebook_tools.tools.tool import Tool
from notebook_tools.workers import forking
from notebook_tools.workers.messages import (
    SMALL,
    Hidden,
    Job,
    Loading,
    Prepared,
    RemoteSignature,
    State,
    Variables,
    home_of,
)
from notebook_tools.workers.serialization import Raised, ValueCodec, stays_in_runtime
from notebook_tools.workers.state import LoadedModule, state_of

if TYPE_CHECKING:
    from notebook_tools.workers.service import Service


class WorkerTools:
    """The tools of one worker: one, or several that share a module or an object."""

    def __init__(self, service: "Service") -> None:
        self._service = service
        self._tools: dict[int, HostedTool] = {}
        self._loaders: dict[Path, Loader] = {}
        self._variables: Variables = {}
        self._is_isolated = self._has_run = False

    def start(self) -> None:
        """Record which files are open, just after the process has started or been forked."""
        self._open_at_start = forking.open_files()

    def enter(self, runtime: str | None, folders: Sequence[str]) -> None:
        """Set the runtime's name, if there is one, and add the project's folders to `sys.path`."""
        if runtime is not None:
            os.environ[CURRENT_RUNTIME], self._is_isolated = runtime, True
            self._service.forward_logs()
        sys.path[:0] = [folder for folder in folders if folder not in sys.path]

    def load(self, number: int, loading: Loading, variables: Variables, cwd: str) -> RemoteSignature | Raised:
        """Run a tool's code, and return its signature or the exception that it raised."""
        self._apply_environment(variables, cwd)
        try:
            tool = _loaded(loading, self._loaders.setdefault(loading.root, Loader(loading.root)))
        except Exception as error:
            codec = ValueCodec(None, (), _unknown, loading.same_python)
            secrets = [*environment_of(loading.root).secrets(), *filter(None, variables.values())]
            return Raised.of(error, codec, secrets)
        self._tools[number] = HostedTool(tool, loading)
        return RemoteSignature.of(tool.implementation, home_of(tool.origin))

    def tell(self, number: int, request: str, *arguments: Any) -> Any:
        """Pass a request on to one of the tools."""
        return getattr(self._tools[number], request)(*arguments)

    def prepare(self, number: int, *fields: Any) -> Any:
        """Run the tool's set-up, and return a `Prepared`. If set-up fails, return the call's error reply instead."""
        tool, job = self._tools[number], Job(*fields)
        with self._calling(job):
            if (reply := tool.set_up(job)) is not None:
                return reply if job.max_value_bytes is None else (reply, None)
        state, has_objects = tool.state(job, self._is_isolated)
        can_fork = not (state or self._has_run) and forking.can_fork(self._open_at_start)
        return Prepared(state, has_objects, can_fork, tool.path.is_async, tool.path.stops_safely)

    def run(self, number: int, *fields: Any) -> Any:
        """Run a call that does not come from a server. Requests for approval are passed to the host."""
        self._has_run = True
        with self._calling(job := Job(*fields)):
            return self._tools[number].run(job)

    def serve(self, number: int, secrets: list[str] | None, *fields: Any) -> Any:
        """Run a server's call. The request and the reply each carry their side's secrets, if those have changed."""
        tool, job = self._serving(number, secrets), Job(*fields)
        with self._calling(job):
            return tool.for_server(tool.path.invoke(job.arguments, None), job)

    async def serve_async(self, number: int, secrets: list[str] | None, *fields: Any) -> Any:
        """Like `serve`, but on the event loop, concurrently with other calls."""
        tool, job = self._serving(number, secrets), Job(*fields)
        with self._calling(job):
            return tool.for_server(await tool.path.ainvoke(job.arguments, None), job)

    def _serving(self, number: int, secrets: list[str] | None) -> "HostedTool":
        self._has_run = True
        if secrets is not None:
            share_from_elsewhere(number, secrets)
        return self._tools[number]

    def _calling(self, job: Job) -> calling_as:
        """Set a call's variables, folder and identity, and return the context to run it in."""
        self._apply_environment(job.variables, job.cwd)
        call_identity.set(job.identity)
        relay = self._ask_host if job.max_value_bytes is None else None
        return calling_as(Caller(job.agent, job.is_super, attended=False, relay=relay))

    def _ask_host(self, request: Request) -> None:
        if refusal := self._service.ask(replace(request, consent=None)):
            raise Refusal(*refusal)

    def _apply_environment(self, variables: Variables, cwd: str) -> None:
        """Change to `cwd`, and replace the previous call's environment variables with these."""
        os.chdir(cwd)
        if variables != self._variables:
            for name in self._variables:
                os.environ.pop(name, None)
            os.environ.update({name: text for name, text in variables.items() if text is not None})
            self._variables = variables


class HostedTool:
    """Holds one tool, its injected values, and what its set-up has made."""

    def __init__(self, tool: Tool, loading: Loading) -> None:
        self._tool, self._loading = tool, loading
        self._held: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._known: object = None
        self._reported: list[str] = []
        home = home_of(tool.origin)
        installed = not (loading.code.module or ".py").endswith(".py")  # such a module has one name everywhere
        self._crossing = ValueCodec(
            home.get("__name__"), () if installed else home, home.__getitem__, loading.same_python
        )
        self._stored = {each.name: each for each in tool.definition.spec.nonLlmKwargs}
        tool.examples, tool.timeout, tool.rate_limit = (), None, None

    @property
    def path(self) -> CallPath:
        return self._tool.call_path

    def set_up(self, job: Job) -> Any:
        """Run the tool's set-up. Returns None, or the reply to send if it failed."""
        try:
            for once in self.path.supplier.set_up(job.given):
                if self.path.is_async:
                    run_sync(once.on_this_loop())
                else:
                    once()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            injected = self._injected(job)
            if job.way == "invoke":
                return failure(error, self.path.collector.all(injected))
            return self._raised(error, injected)
        return None

    def state(self, job: Job, is_isolated: bool) -> tuple[State, bool]:
        """Whether the tool keeps state between calls, and whether it holds any object."""
        tool, entry, root = self._tool, self._loading.code, self._loading.root
        is_reading, has_set_up = tool.definition.spec.action in READING, self.path.supplier.has_set_up
        if self.path.stops_safely:
            return State.NONE if is_reading else State.DOUBT, False
        if (text := code_of(entry, root)) is None:
            return State.DOUBT, True
        files, home = project_code([entry], root), home_of(tool.origin)
        loaded = {vars(module).get("__file__"): vars(module) for module in list(sys.modules.values()) if module}
        modules = [
            LoadedModule(text, home),
            *(LoadedModule(t, loaded.get(str(file), {})) for file, t in files.items() if t != text),
        ]
        forking.seeded.update(name for module in modules for name in module.seeded)
        self._injected(job)
        set_up = [name.rpartition(".")[2] for name in (entry.init, *(each.factory for each in entry.inject)) if name]
        held = [tool, tool.origin.target, *self._values.values()]
        state, has_objects = state_of(modules, entry.attribute, set_up, held, is_reading=is_reading)
        # In a runtime, set-up is how an author says that a library holds state.
        return max(state, State.DOUBT if is_isolated and has_set_up else State.NONE), has_objects or has_set_up

    def for_server(self, result: ToolResult, job: Job) -> tuple[Any, list[str] | None]:
        """The result in the form to send, and the secrets for all tools to mask (None if unchanged)."""
        new_secrets, environment = None, self.path.collector.environment()
        if self._stored and (known := environment.secrets()) is not self._known:
            own, self._known = list(environment.of_tools()), known
            new_secrets, self._reported = (None if own == self._reported else own), own
        try:
            return _compact(with_value_up_to(result, job.max_value_bytes or 0)), new_secrets
        except Exception as error:  # a table's rows are first read here
            return failure(error, self.path.collector.all()), new_secrets

    def configure(self, hidden: Sequence[Hidden], redact_fields: Sequence[str]) -> None:
        """Apply the host's current options to the tool, keeping what set-up has made."""
        tool = self._tool
        tool.nonLlmKwargs, tool.redact_fields = [self._argument(each) for each in hidden], redact_fields

    def _argument(self, hidden: Hidden) -> InjectedArg:
        stored = self._stored.get(hidden.name)
        if hidden.made and stored and not stored.made:  # it is a global of the tool's code
            return stored
        argument = InjectedArg(
            hidden.name,
            noDefaults=hidden.supplied,
            env=hidden.env and StoredVariable(hidden.env),
            secret=hidden.secret,
            env_type=hidden.env_type,
            caller=hidden.caller,
            factory=stored.factory if hidden.made and stored else None,
            namespace=self._values if hidden.sent else None,
        )
        object.__setattr__(argument, "made", argument.made and stored and stored.made)
        return argument

    def problems(self, schema: JsonSchema, data: Kwargs) -> Problems:
        """Validate arguments against the tool's own types, and return the problems."""
        try:
            self._tool.implementation.inputs.validators(schema).from_json(data)
        except ValidationError as error:
            return problems_of(error)
        except Invalid as error:
            return error.problems
        return {}

    def hold(self, name: str, data: bytes) -> Raised | None:
        """Keep a pickled value for later calls. The empty name holds the arguments of the next call."""
        self._held.pop(name, None)
        try:
            self._held[name] = self._crossing.loads(data)
        except Exception as error:
            return Raised.of(error, self._crossing, ())
        return None

    def run(self, job: Job) -> Any:
        """Run a call. `invoke` returns the result; the other ways return a value's kind and data, or a `Raised`."""
        path, injected = self.path, self._injected(job)
        if job.way == "invoke":
            return _compact(path.invoke(job.arguments, injected))
        args, kwargs = job.arguments or self._held.pop("")
        kwargs |= injected or {}
        try:
            kind, value = _run_to_end(path.call(kwargs) if job.way == "call" else path.plain(args, kwargs))
            return ("small", value) if type(value) in SMALL else (kind, self._pickled(value))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self._raised(error, injected)

    def _injected(self, job: Job) -> Kwargs | None:
        """Store the call's injected values where the tool reads them, and return those that the caller gave."""
        values = self._values
        values.clear()
        values.update(job.small, **{name: self._held[name] for name in job.held})
        return {name: values[name] for name in job.given} or None

    def _raised(self, error: BaseException, injected: Kwargs | None) -> Raised:
        secrets = self.path.collector.all(injected)
        raised = CallError(error.code, error.message) if isinstance(error, Refusal) else error
        mask_exception(raised, secrets)
        return Raised.of(raised, self._crossing, secrets)

    def _pickled(self, value: Any) -> bytes:
        try:
            return self._crossing.dumps(value)
        except Exception as error:
            raise stays_in_runtime(f"{type(error).__name__}: {error}") from None


def _compact(result: ToolResult) -> Any:
    """A plain result as a tuple, which is quicker to pickle. Any other result is returned as it is."""
    return result if result.error or result.images or result.masked else (result.text, result.value)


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


def _run_to_end(value: Any) -> tuple[str, Any]:
    """Await a coroutine or exhaust a generator, since neither can be pickled. Returns the kind and the value."""
    if type(value) is CoroutineType:
        value = run_sync(value)
    if type(value) is GeneratorType:
        return "generator", within_limit(list(islice(value, MAX_ITEMS + 1)))
    if type(value) is AsyncGeneratorType:
        return "async generator", within_limit(run_sync(collect(value, MAX_ITEMS + 1)))
    return "value", value
