"""Which tools a model may call, which calls need approval, and the one way to invoke a tool under those rules."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from notebook_tools.core.approval import Consent, Decision, Request, seek_approval
from notebook_tools.core.context import Caller, calling_as, current_caller
from notebook_tools.core.definition import Definition, ToolPermission
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.loops import at_once
from notebook_tools.core.pii import Patterns, pii_masker
from notebook_tools.core.results import ToolResult, failure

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
    """The names of the tools that a model may use. Deny wins; None for `allowed_tools` allows all the others."""

    allowed_tools: Sequence[str] | None = None
    denied_tools: Sequence[str] = ()

    def __setattr__(self, option: str, value: Any) -> None:
        super().__setattr__(option, None if value is None and option == "allowed_tools" else _names(option, value))

    def is_allowed(self, *names: str) -> bool:
        """Whether a tool that goes by these names may be shown and called."""
        allowed = self.allowed_tools is None or any(name in self.allowed_tools for name in names)
        return allowed and not any(name in self.denied_tools for name in names)


def _listed(value: Any) -> list[Any]:
    """One item stands for a list of one. Were text taken letter by letter, a deny list would deny nothing."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] if value else []


def _names(option: str, value: Any) -> list[str]:
    names = [item if isinstance(item, str) else getattr(item, "name", None) for item in _listed(value)]
    if not all(isinstance(name, str) for name in names):
        raise PolicyError(f"ToolFilter: {option} must be a list of tools or of their names.")
    return names  # type: ignore[return-value]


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
    """Refuse a rule of the wrong type, which would otherwise be a rule that does not hold."""
    if value is not None and not isinstance(value, kind):
        raise PolicyError(f"{option} takes {kind.__name__}(...), not a {type(value).__name__}.")


class Governed(Protocol):
    """What a `Governor` needs of a tool."""

    @property
    def definition(self) -> Definition: ...

    @property
    def call_path(self) -> "CallPath": ...

    def invoke(self, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult: ...

    async def ainvoke(self, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult: ...


class Admitted(NamedTuple):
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
    ) -> None:
        expect("hooks", hooks, PolicyHooks)
        expect("tool_filter", tool_filter, ToolFilter)
        gate, outer = hooks and hooks.approval_gate, current_caller()
        self._filters = [given for given in (tool_filter, hooks and hooks.tool_filter) if given]
        self._permissions = gate.require_approval_for_permissions if gate else ()
        self._consent, self._approved = consent, approved
        own = gate.approval_callback if gate else None
        callback, relay = (outer.gate, outer.relay) if own is None else (own, None)
        self._caller = Caller(agent, is_super, callback, outer.attended, secrets, witness, None, relay)

    def permits(self, *names: str) -> bool:
        """Whether a tool that goes by these names may be shown and called."""
        return all(given.is_allowed(*names) for given in self._filters)

    def needs_approval(self, definition: Definition) -> bool:
        """Whether its family or its permissions call for approval. A tool's guard can still decide otherwise."""
        return definition.sensitive or bool(self._permissions and self._gated(definition))

    def invoke(self, tool: Governed, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult:
        """As `tool.invoke`, if the filters allow the tool and the call is approved where it has to be."""
        admitted = at_once(self.admit(tool, arguments, injected, blocking=True))
        return admitted if isinstance(admitted, ToolResult) else admitted.invoke()

    async def ainvoke(self, tool: Governed, arguments: "Arguments" = None, injected: "Given" = None) -> ToolResult:
        """As `invoke`."""
        admitted = await self.admit(tool, arguments, injected)
        return admitted if isinstance(admitted, ToolResult) else await admitted.ainvoke()

    async def admit(
        self,
        tool: Governed,
        arguments: "Arguments",
        injected: "Given",
        *,
        aliases: Sequence[str] = (),
        blocking: bool = False,
    ) -> Admitted | ToolResult:
        """The call, ready to run, or the failure that the model is to read. Filters also go by `aliases`."""
        definition = tool.definition
        if self._filters and not self.permits(definition.name, *aliases):
            return ToolResult.failed("DENIED", f"The tool {definition.name!r} may not be used here.")
        if not self.needs_approval(definition):
            return Admitted(tool, arguments, injected, self._caller)
        secrets = list(self._caller.secrets)
        try:
            return await self._cleared(Admitted(tool, arguments, injected, self._caller), secrets, blocking)
        except Exception as error:  # a refusal, or a fault in the tool's own check: either way it does not run
            return failure(error, secrets)

    def _gated(self, definition: Definition) -> list[str]:
        return [permission for permission in definition.spec.permissions if permission in self._permissions]

    async def _cleared(self, call: Admitted, secrets: list[str], blocking: bool) -> Admitted:
        path = call.tool.call_path
        definition = path.definition.offered()
        arguments: Mapping[str, Any] = path.reader.repaired(call.arguments)
        secrets += path.supplier.secrets(call.injected)
        with calling_as(call.caller):
            concern = path.concern(arguments, call.injected, secrets)
        action = definition.spec.action or ""
        reasons = [_FAMILIES[action]] if definition.sensitive and not path.asks_for_itself else []
        reasons += [f"It has the {permission} permission." for permission in self._gated(definition)]
        if (reasons or concern) and not self._approved:
            lasting = self._consent if not concern and action != "execute_code" and call.caller.gate is None else None
            reason = " ".join([*reasons, concern] if concern else reasons)
            consent = lasting(call.tool) if lasting else None
            request = Request(definition.name, arguments, reason, secrets, definition.spec.redact_fields, consent)
            await seek_approval(request, call.caller, blocking=blocking)
            if call.tool.call_path is not path:
                raise Refusal("DENIED", "The tool was changed while this call waited for approval. It did not run.")
        return call._replace(arguments=arguments, caller=replace(call.caller, approved=(path, concern)))
