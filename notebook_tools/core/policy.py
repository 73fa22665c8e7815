"""Which tools a model may call, which calls need approval, and the one way to invoke a tool under those rules."""

import warnings
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from notebook_tools.core.approval import Consent, Decision, Request, seek_approval
from notebook_tools.core.context import Caller, calling_as, current_caller
from notebook_tools.core.definition import READING, Definition, ToolPermission
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.loops import at_once
from notebook_tools.core.pii import Patterns, pii_masker
from notebook_tools.core.results import ToolResult, failure
from notebook_tools.core.unfinished import TimedCall, still_running, wait_for_unfinished

if TYPE_CHECKING:
    from notebook_tools.core.arguments import Arguments
    from notebook_tools.core.call import CallPath, Given

_FAMILIES = {
    "read_personal": "It reads personal data.",
    "write_or_delete": "It writes or deletes.",
    "send_external": "It sends data outside.",
    "execute_code": "It executes code.",
}


class PolicyError(ToolError):
    """A filter, gate or hook cannot be used as it is written."""


@dataclass
class ToolFilter:
    """The tools that a model may use, by name or by a pattern such as `sales_*`.

    Deny wins; None for `allowed_tools` allows all the others.
    """

    allowed_tools: Sequence[str] | None = None
    denied_tools: Sequence[str] = ()

    def __setattr__(self, option: str, value: Any) -> None:
        super().__setattr__(option, None if value is None and option == "allowed_tools" else _names(option, value))

    def is_allowed(self, tool: "Governed | str") -> bool:
        """Whether a tool, or the tool of this name, may be shown and called."""
        allowed = self.allowed_tools is None or is_named(tool, self.allowed_tools)
        return allowed and not is_named(tool, self.denied_tools)


def is_named(tool: "Governed | str", patterns: Sequence[str]) -> bool:
    """Whether a pattern matches a tool's name. An installed tool also matches by its full and its plain name."""
    name = tool if isinstance(tool, str) else tool.definition.name
    full = getattr(tool, "qualified_name", name)
    names = {name, full, full.rpartition("/")[2]}
    if not names.isdisjoint(patterns):
        return True
    wild = [pattern for pattern in patterns if "*" in pattern or "?" in pattern or "[" in pattern]
    return any(fnmatchcase(name, pattern) for pattern in wild for name in names)


def _listed(value: Any) -> list[Any]:
    """A value as a list. A single string is one item: letter by letter, a deny list would deny nothing."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] if value else []


def _names(option: str, value: Any) -> list[str]:
    names = [item if isinstance(item, str) else getattr(item, "name", None) for item in _listed(value)]
    if not all(isinstance(name, str) for name in names):
        raise PolicyError(f"ToolFilter: {option} must be a list of tools or of their names.")
    # No name holds a comma or a space, so "a, b" can only mean two.
    return [name for text in names for name in str(text).replace(",", " ").split()]


@dataclass
class ApprovalGate:
    """Decides on the calls that need approval: those of sensitive tools, and of tools with the named permissions.

    Args:
        approval_callback: `(name, arguments) -> bool`, sync or async. With None, the person is asked.
    """

    approval_callback: Callable[[str, dict[str, Any]], bool | Awaitable[bool]] | None = None
    require_approval_for_permissions: Sequence[ToolPermission | str] = ()

    def __post_init__(self) -> None:
        if self.approval_callback is not None and not callable(self.approval_callback):
            raise PolicyError("ApprovalGate: approval_callback must be a function (name, arguments) -> bool.")
        try:
            named = _listed(self.require_approval_for_permissions)
            self.require_approval_for_permissions = [ToolPermission(str(name).lower()) for name in named]
        except ValueError as error:
            raise PolicyError(f"ApprovalGate: {error}. Use one of {', '.join(ToolPermission)}.") from None


@dataclass
class PolicyHooks:
    """The rules that an agent, or `respond`, works under.

    Args:
        pii_redaction: True masks e-mail addresses and phone numbers in traces. A list of regular expressions masks
            what they match as well.
    """

    tool_filter: ToolFilter | None = None
    approval_gate: ApprovalGate | None = None
    pii_redaction: bool | Patterns | None = None

    def __post_init__(self) -> None:
        expect("tool_filter", self.tool_filter, ToolFilter)
        expect("approval_gate", self.approval_gate, ApprovalGate)
        pii_masker(self.pii_redaction)


def expect(option: str, value: object, kind: type) -> None:
    """Raise unless `value` is None or a `kind`. A rule of the wrong type would silently not apply."""
    if value is not None and not isinstance(value, kind):
        raise PolicyError(f"{option} takes {kind.__name__}(...), not a {type(value).__name__}.")


class Governed(Protocol):
    """What a `Governor` needs of a tool."""

    @property
    def definition(self) -> Definition: ...

    @property
    def call_path(self) -> "CallPath": ...

    def _action_family(self) -> str | None: ...

    def invoke(self, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult: ...

    async def ainvoke(self, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult: ...


G = TypeVar("G", bound=Governed)


def _warn_of_typo(denied: str, permitted: Iterable[Governed]) -> None:
    names = {tool.definition.name.lower(): tool.definition.name for tool in permitted}
    for near in get_close_matches(denied.lower(), names, n=1, cutoff=0.8):
        warnings.warn(f"denied_tools has {denied!r}, which denies nothing. Did you mean {names[near]!r}?", stacklevel=1)


@dataclass(slots=True, repr=False)
class Admitted:
    """A call that may run."""

    tool: Governed
    arguments: "Arguments"
    injected: "Given"
    caller: Caller

    def invoke(self) -> ToolResult:
        with calling_as(self.caller):
            return self.tool.invoke(self.arguments, self.injected)

    async def ainvoke(self) -> ToolResult:
        with calling_as(self.caller):
            return await self.tool.ainvoke(self.arguments, self.injected)


class Governor:
    """Invokes tools for a model, under filters and hooks. Make one for each run or reply.

    Made inside another call, it keeps that caller's gate unless it has one, and asks a person only if that one may.

    Args:
        agent: The name that the person and `Ctx` are given.
        approved: A framework has had each call approved already, so nobody is asked about the call itself.
        secrets: What to mask in a question, beside the secrets of the tool that it is about. It may grow.
        consent: Gives the standing approval of a tool. Without it, "always" is not offered.
        witness: Is told of each request and its decision.
        beside: The tools that are offered together. A call waits for theirs that have timed out and still run.
    """

    def __init__(
        self,
        hooks: PolicyHooks | None = None,
        tool_filter: ToolFilter | None = None,
        *,
        agent: str = "",
        is_super: bool = False,
        approved: bool = False,
        secrets: Collection[str] = (),
        consent: Callable[[Any], Consent] | None = None,
        witness: Callable[[Request, Decision], None] | None = None,
        beside: Iterable[Governed] = (),
    ) -> None:
        self._beside = beside
        self._filters: list[ToolFilter] = []
        if hooks is not None or tool_filter is not None:
            expect("hooks", hooks, PolicyHooks)
            expect("tool_filter", tool_filter, ToolFilter)
            self._filters += filter(None, (tool_filter, hooks.tool_filter if hooks else None))
        gate, outer = hooks and hooks.approval_gate, current_caller()
        self._permissions = gate.require_approval_for_permissions if gate else ()
        self._consent, self._approved = consent, approved
        own = gate.approval_callback if gate else None
        callback, relay = (outer.gate, outer.relay) if own is None else (own, None)
        self._caller = Caller(agent, is_super, callback, outer.attended, secrets, witness, None, relay)

    def permits(self, tool: Governed) -> bool:
        """Whether the filters let a tool be shown and called."""
        return all(given.is_allowed(tool) for given in self._filters)

    def permitted(self, tools: Collection[G]) -> list[G]:
        """The tools that the filters allow. A denied name that nearly matches a tool gives a warning."""
        kept = list(filter(self.permits, tools))
        for given in self._filters:
            for name in given.denied_tools:
                if not any(is_named(tool, [name]) for tool in tools):
                    _warn_of_typo(name, kept)
        return kept

    def needs_approval(self, tool: Governed) -> bool:
        """Whether its family or its permissions call for approval. A tool's guard can still decide otherwise."""
        return tool._action_family() in _FAMILIES or bool(self._permissions and self._gated(tool.definition))

    def invoke(self, tool: Governed, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult:
        """As `tool.invoke`, if the filters allow the tool and the call is approved where it has to be."""
        admitted = at_once(self.admit(tool, arguments, injected, blocking=True))
        return admitted if isinstance(admitted, ToolResult) else admitted.invoke()

    async def ainvoke(self, tool: Governed, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult:
        """As `invoke`."""
        admitted = await self.admit(tool, arguments, injected)
        return admitted if isinstance(admitted, ToolResult) else await admitted.ainvoke()

    async def admit(
        self, tool: Governed, arguments: "Arguments", injected: "Given", *, blocking: bool = False
    ) -> Admitted | ToolResult:
        """Apply the filters and seek approval. Gives the call, ready to run, or the failure for the model."""
        definition = tool.definition
        if self._filters and not self.permits(tool):
            return ToolResult.failed("DENIED", f"The tool {definition.name!r} may not be used here.")
        call, action = Admitted(tool, arguments, injected, self._caller), definition.spec.action
        may_overtake = action not in READING and (definition.spec.timeout is not None or still_running)
        if not (needs_approval := self.needs_approval(tool)) and not may_overtake:
            return call
        secrets = list(self._caller.secrets)
        try:
            call = await self._after_unfinished(call, blocking) if may_overtake else call
            return await self._cleared(call, secrets, blocking) if needs_approval else call
        except Exception as error:  # a refusal, or a fault in the tool's own check: either way it does not run
            return failure(error, secrets)

    async def _after_unfinished(self, call: Admitted, blocking: bool) -> Admitted:
        """Wait for earlier calls that timed out, so that a late write does not land after this one."""
        if still_running:
            await wait_for_unfinished([call.tool, *self._beside], blocking=blocking)
        if (spec := call.tool.definition.spec).timeout is None:
            return call
        path = call.tool.call_path
        timed = TimedCall(call.tool, path, is_write=spec.action is not None and not path.stops_safely)
        return replace(call, caller=replace(call.caller, timed_call=timed))

    async def finish_writes(self, *, blocking: bool) -> None:
        """Wait for declared writes that timed out, which the end of a script or of its loop would cut short."""
        if still_running:
            with suppress(Refusal):
                await wait_for_unfinished(list(self._beside), blocking=blocking, writes_only=True)

    def _gated(self, definition: Definition) -> list[str]:
        return [permission for permission in definition.spec.permissions if permission in self._permissions]

    async def _cleared(self, call: Admitted, secrets: list[str], blocking: bool) -> Admitted:
        """Ask for approval of a call, with its arguments validated and the reasons listed."""
        path = call.tool.call_path
        definition = path.definition.offered()
        arguments: Mapping[str, Any] = path.reader.repaired(call.arguments)
        secrets += path.collector.all(call.injected)
        with calling_as(call.caller):
            concern = path.concern(arguments, call.injected, secrets)
        action = call.tool._action_family()
        reasons = [_FAMILIES[action]] if action in _FAMILIES and not path.asks_for_itself else []
        reasons += ["Its code shows that, and it declares no action."] if reasons and not definition.spec.action else []
        reasons += [f"It has the {permission} permission." for permission in self._gated(definition)]
        if (reasons or concern) and not self._approved:
            lasting = self._consent if not concern and action != "execute_code" and call.caller.gate is None else None
            reason = " ".join([*reasons, concern] if concern else reasons)
            consent = lasting(call.tool) if lasting else None
            request = Request(definition.name, arguments, reason, secrets, definition.spec.redact_fields, consent)
            await seek_approval(request, call.caller, blocking=blocking)
            if call.tool.call_path is not path:
                raise Refusal("DENIED", "The tool was changed while this call waited for approval. It did not run.")
        return replace(call, arguments=arguments, caller=replace(call.caller, approved=(path, concern)))
