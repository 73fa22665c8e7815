"""Filters, gates and guards, through the one governed way to invoke a tool."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from notebook_tools import (
    ApprovalGate,
    DomainError,
    InjectedArg,
    PolicyHooks,
    Tool,
    ToolError,
    ToolFilter,
    ToolPermission,
    tool,
)
from notebook_tools.core.approval import require_approval
from notebook_tools.core.context import Caller, calling_as, current_caller
from notebook_tools.core.pii import pii_masker
from notebook_tools.core.policy import Governor

KEY = "hunter2-hunter2"


class Gate:
    def __init__(self, answer=True):
        self.answer, self.asked = answer, []

    def __call__(self, name, arguments):
        self.asked.append((name, arguments))
        return self.answer


def gated(callback, *permissions, **options):
    return Governor(PolicyHooks(approval_gate=ApprovalGate(callback, permissions)), **options)


@pytest.fixture(params=["sync", "async", "sync under a loop"])
def invoke(request):
    async def under_a_loop(governor, *args):
        return governor.invoke(*args)

    return {
        "sync": Governor.invoke,
        "async": lambda governor, *args: asyncio.run(governor.ainvoke(*args)),
        "sync under a loop": lambda *args: asyncio.run(under_a_loop(*args)),
    }[request.param]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def delete(ran):
    @tool(action="write_or_delete", nonLlmKwargs=[InjectedArg("api_key", KEY)])
    def delete(ids: list[int], api_key: str, note: str = "") -> int:
        ran.append(ids)
        return len(ids)

    return delete


class Command(BaseModel):
    command: str


class Shell(Tool):
    name, action, timeout = "shell", "execute_code", 0.5
    permissions = (ToolPermission.FILESYSTEM,)
    asks_for_itself = True

    def approval_reason(self, input):
        if input.command == "blocked":
            raise DomainError("BLOCKED", "Never.")
        return "It is risky." if input.command == "risky" and not current_caller().is_super else None

    def run(self, input: Command):
        return f"ran {input.command}"


def test_with_nobody_to_ask_a_sensitive_call_is_denied(invoke, delete, ran):
    result = invoke(Governor(), delete, {"ids": [1]})
    assert (result.error.code, ran) == ("DENIED", [])
    assert "ApprovalGate" in result.error.advice and "ApprovalGate" not in result.text


async def agree_later(name, arguments):
    await asyncio.sleep(0)
    return True


@pytest.mark.parametrize("callback", [Gate(), agree_later, lambda name, arguments: agree_later(name, arguments)])
def test_a_yes_runs_the_call(invoke, delete, callback):
    assert invoke(gated(callback), delete, '{"ids": [1, 2]}').value == 2


async def refuse_later(name, arguments):
    return False


async def raise_later(name, arguments):
    raise RuntimeError(KEY)


@pytest.mark.parametrize(
    "callback", [Gate(False), Gate(None), Gate("no"), refuse_later, raise_later, lambda *_: 1 / 0, lambda: True]
)
def test_anything_but_a_yes_denies(invoke, delete, ran, callback):
    result = invoke(gated(callback), delete, {"ids": [1]})
    assert (result.error.code, ran) == ("DENIED", [])
    assert KEY not in result.text + result.error.advice


def test_invalid_arguments_are_refused_before_anyone_is_asked(invoke, delete):
    gate = Gate()
    for arguments in ({"ids": "many"}, '{"ids": [1', {"ids": [1], "api_key": "x"}):
        assert invoke(gated(gate), delete, arguments).error.code == "INVALID_ARGUMENTS"
    assert gate.asked == []


def test_what_is_approved_is_what_runs(invoke, delete, ran):
    sent, seen = {"ids": ["1"], "note": f"use {KEY}"}, []

    def meddle(name, arguments):
        seen.append(repr(arguments))
        arguments["ids"].append(2)
        sent["ids"].append(3)
        return True

    assert invoke(gated(meddle), delete, sent).ok
    assert (seen, ran) == (["{'ids': [1], 'note': 'use ***'}"], [[1]])


def test_a_tool_that_changes_during_the_question_does_not_run(invoke, delete, ran):
    def edit(name, arguments):
        delete.updateNonLlmKwargs([InjectedArg("api_key", "another")])
        return True

    assert (invoke(gated(edit), delete, {"ids": [1]}).error.code, ran) == ("DENIED", [])


def test_only_named_permissions_bring_a_read_tool_to_the_gate(invoke):
    fetch = tool("fetch", action="read", permissions=[ToolPermission.NETWORK])(lambda: "page")
    assert invoke(gated(Gate(False)), fetch).ok
    assert invoke(gated(Gate(False), ToolPermission.DATABASE), fetch).ok
    assert invoke(gated(Gate(False), "NETWORK"), fetch).error.code == "DENIED"


@pytest.mark.parametrize(
    ("own", "hooked", "allowed"),
    [
        (ToolFilter(["delete"]), ToolFilter(denied_tools=["delete"]), False),
        (ToolFilter(["delete"], ["delete"]), None, False),
        (ToolFilter(denied_tools="delete"), None, False),
        (ToolFilter([]), None, False),
        (None, ToolFilter("undelete"), False),
        (ToolFilter(["delete"]), ToolFilter(["other"]), False),
        (ToolFilter(["delete"]), ToolFilter(denied_tools=["other"]), True),
    ],
)
def test_both_filters_apply_and_deny_wins(delete, own, hooked, allowed):
    gate = Gate()
    result = Governor(PolicyHooks(hooked, ApprovalGate(gate)), own).invoke(delete, {"ids": []})
    assert (result.ok, bool(gate.asked)) == (allowed, allowed)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ToolFilter(denied_tools=[len]),
        lambda: ApprovalGate(True),
        lambda: ApprovalGate(Gate(), ["netwrok"]),
        lambda: PolicyHooks(approval_gate=Gate()),
        lambda: PolicyHooks(tool_filter=["a"]),
        lambda: PolicyHooks(pii_redaction=["("]),
        lambda: PolicyHooks(pii_redaction=3),
        lambda: Governor(ApprovalGate(Gate())),
    ],
)
def test_a_rule_that_would_not_hold_is_an_error(make):
    with pytest.raises(ToolError):
        make()


def test_a_guard_decides_alone_and_is_asked_about_once(invoke):
    gate = Gate()
    assert invoke(gated(gate), Shell(), {"command": "ls"}).text == "ran ls"
    assert invoke(gated(gate), Shell(), {"command": "blocked"}).error.code == "BLOCKED"
    assert invoke(gated(gate, is_super=True), Shell(), {"command": "risky"}).ok
    assert gate.asked == []
    assert invoke(gated(gate, "filesystem"), Shell(), {"command": "risky"}).text == "ran risky"
    assert gate.asked == [("shell", {"command": "risky"})]
    assert invoke(gated(Gate(False), "filesystem"), Shell(), {"command": "ls"}).error.code == "DENIED"


def test_a_guard_holds_on_every_way_in():
    shell = Shell()
    assert shell.invoke({"command": "risky"}).error.code == "DENIED"
    assert asyncio.run(shell.ainvoke({"command": "risky"})).error.code == "DENIED"
    for way in (shell.call, shell, lambda command: shell(Command(command=command))):
        with pytest.raises(ToolError, match="DENIED"):
            way(command="risky")
        with calling_as(Caller(gate=Gate())):
            assert way(command="risky") == "ran risky"


def test_the_wait_for_approval_is_outside_the_timeout():
    with calling_as(Caller(gate=lambda name, arguments: time.sleep(0.6) or True)):
        assert Shell().invoke({"command": "risky"}).ok


@pytest.mark.parametrize("answer", [True, False])
def test_a_running_tool_asks_the_callers_gate_from_its_timeout_thread(invoke, answer):
    @tool(timeout=30)
    def pay(amount: int) -> str:
        require_approval("pay", {"amount": amount}, "It is a large sum.")
        return "paid"

    gate = Gate(answer)
    assert invoke(gated(gate), pay, {"amount": 900}).text.startswith("paid" if answer else "DENIED")
    assert gate.asked == [("pay", {"amount": 900})]


@pytest.mark.parametrize(
    "personal",
    [
        *("ann.o'neil+x@mail.example.org", "jörg@münchen.example", "ann%40example.com", "+44 20 7946 0958"),
        *("(415) 555-0132", "415.555.0132", "1-415-555-0132", "4155550132", "+14155550132", "020 7946 0958"),
        *("06 12 34 56 78", "+49 (0)30 901820", "555-0132", "EMP-00412"),
    ],
)
def test_personal_data_is_masked(personal):
    assert pii_masker([r"EMP-\d+"])(f"Reach {personal}, or {personal}.") == "Reach ***, or ***."


@pytest.mark.parametrize(
    "ordinary",
    ["2024-01-31 09:30:00", "01.02.2024", "3.14159265358", "1,234,567.89", "pandas@2.1.0", "1700000000", "500-1000"],
)
def test_dates_and_amounts_are_not_taken_for_personal_data(ordinary):
    assert pii_masker(True)(ordinary) == ordinary
