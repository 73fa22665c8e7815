"""Hiding and revealing arguments from a card, and writing the code that makes those edits permanent."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.hidden_values import typed_value
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.masking import mask
from notebook_tools.core.run_position import now, running_shell
from notebook_tools.jupyter.options import HIDING, MARKING, as_one_word, rewritten
from notebook_tools.publishing.hidden import variable_name
from notebook_tools.publishing.literals import quoted
from notebook_tools.publishing.plain import NotPlain, encode, imports_for
from notebook_tools.store.project import project_root
from notebook_tools.tools.tool import Tool, declared_by


@dataclass
class Edit:
    """The edit that a card has made to one argument.

    Attributes:
        argument: The hidden argument; None if the edit revealed it.
        option: The same edit as an option of a `%%tool` line.
        keywords: The same edit as keyword arguments of `InjectedArg`, to follow its name.
        variable: For a secret, the environment variable that the generated code reads instead.
        in_another_cell: How code outside the tool's own cell had hidden the argument, if any had.
    """

    argument: InjectedArg | None
    option: str = ""
    keywords: str = ""
    imports: list[str] = field(default_factory=list)
    variable: str = ""
    in_another_cell: InjectedArg | None = None
    cell: int = field(default_factory=lambda: now().cell)


_edits: dict[int, tuple[Tool, dict[str, Edit]]] = {}


def inject(tool: Tool, name: str, kind: str, text: str, namespace: dict[str, Any]) -> None:
    """Hide an argument, with its value from the source `kind`."""
    argument, edit = _argument_and_edit(tool, name, kind, text, namespace)
    elsewhere = _in_another_cell(tool, name)
    if kind == "default" and name in _hidden(tool):
        # An update with no source keeps the earlier one, so the list is set whole: the argument is never exposed.
        tool.nonLlmKwargs = [argument if hidden.name == name else hidden for hidden in tool.nonLlmKwargs]
    else:
        tool.updateNonLlmKwargs([argument])
    applied = _hidden(tool)[name]
    if kind in ("text", "secret", "expression") and applied.is_secret(tool.redact_fields):
        secrets = applied.secrets(applied.current(), tool.redact_fields)
        if kind != "expression" or mask(text, secrets) != text:
            variable = variable_name(tool.name, name)
            edit = Edit(None, f"--env {name}={variable}", f", env={quoted(variable)}", variable=variable)
    edit.argument, edit.in_another_cell = applied, elsewhere
    _edits.setdefault(id(tool), (tool, {}))[1][name] = edit


def reveal(tool: Tool, name: str) -> None:
    """Show an argument to the model again."""
    edit = Edit(None, in_another_cell=_in_another_cell(tool, name))
    tool.removeNonLlmKwargs([name])
    _edits.setdefault(id(tool), (tool, {}))[1][name] = edit


def unsaved_edits(tool: Tool) -> dict[str, Edit]:
    """The edits that still hold, and that running the notebook again would not make."""
    hidden, declared = _hidden(tool), declared_by(tool)
    return {
        name: edit
        for name, edit in _edits.get(id(tool), (tool, {}))[1].items()
        if hidden.get(name) is edit.argument
        and not _is_the_same(edit.argument, edit.in_another_cell or declared.get(name))
        and not (edit.argument is None and _is_revealed_since(edit.cell, name))
    }


def lasting_code(tool: Tool, namespace: dict[str, Any]) -> dict[str, Any]:
    """The code that makes the unsaved edits permanent, as `code`, `cell` and `note`.

    `code` is a new first line for the cell whose source is `cell`. If `cell` is None, `code` is a cell of its own.
    """
    edits, line = unsaved_edits(tool), tool.origin.line
    variables = " and ".join(edit.variable for edit in edits.values() if edit.variable)
    note = variables and f"A secret does not belong in a notebook: set {variables} in the environment or in .env."
    if line is not None and not any(edit.in_another_cell for edit in edits.values()):
        for name, edit in edits.items():
            dropped = HIDING + MARKING if edit.variable or not edit.option else HIDING
            line = rewritten(line, name, dropped, edit.option)
        return {"code": f"%%tool {line}".strip(), "cell": tool.origin.source, "note": note}
    code = variable_of(tool, namespace)
    names = ["Gallery"] if code.startswith("Gallery()") else []
    if shown := [quoted(name) for name, edit in edits.items() if not edit.keywords]:
        code += f".removeNonLlmKwargs([{', '.join(shown)}])"
    if hidden := [f"InjectedArg(name={quoted(name)}{edit.keywords})" for name, edit in edits.items() if edit.argument]:
        code, names = f"{code}.updateNonLlmKwargs([{', '.join(hidden)}])", [*names, "InjectedArg"]
    imports = sorted({line for edit in edits.values() for line in edit.imports})
    if names:
        imports.append(f"from notebook_tools import {', '.join(names)}")
    return {"code": "\n".join([*imports, "", code]).strip(), "cell": None, "note": note}


def variable_of(tool: Tool, namespace: dict[str, Any]) -> str:
    """An expression for the tool: the notebook's own name for it, if it has one."""
    names = (name for name in (tool.name, *namespace) if namespace.get(name) is tool and not name.startswith("_"))
    return next(names, f"Gallery()[{quoted(tool.name)}]")


def _hidden(tool: Tool) -> dict[str, InjectedArg]:
    return {argument.name: argument for argument in tool.nonLlmKwargs}


def _in_another_cell(tool: Tool, name: str) -> InjectedArg | None:
    current, earlier = _hidden(tool).get(name), _edits.get(id(tool), (tool, {}))[1].get(name)
    if earlier is not None and earlier.argument is current:
        return earlier.in_another_cell
    return None if current is declared_by(tool).get(name) else current


def _is_the_same(one: InjectedArg | None, other: InjectedArg | None) -> bool:
    if one is None or other is None:
        return one is other
    is_plain = type(one.current()) in (str, int, float)
    has_its_value = one.current() is other.current() or (is_plain and repr(one.current()) == repr(other.current()))
    return has_its_value and one.factory is other.factory and one.says_the_same(other)


def _is_revealed_since(cell: int, name: str) -> bool:
    """Whether a cell after `cell` reveals the argument. That would not change the tool, so the history is searched."""
    later = shell.history_manager.input_hist_raw[cell + 1 :] if (shell := running_shell()) else ()
    return any("removeNonLlmKwargs" in source and name in source for source in later)


def _argument_and_edit(
    tool: Tool, name: str, kind: str, text: str, namespace: dict[str, Any]
) -> tuple[InjectedArg, Edit]:
    code = text.strip()
    if not code and kind in ("secret", "env", "factory", "expression"):
        raise DefinitionError(f"Type where `{name}` gets its value, or choose another source.")
    match kind:
        case "text":
            value = typed_value(tool.implementation.inputs.parameters[name], text)
            code = _code_for(value)
            edit = Edit(None, f"--inject {name}={as_one_word(code)}", f", defaultValue={code}", imports_for(code))
            return InjectedArg(name, value, expression=code), edit
        case "secret":
            value = typed_value(tool.implementation.inputs.parameters[name], text)
            return InjectedArg(name, value, secret=True), Edit(None)
        case "env":
            return InjectedArg(name, env=code), Edit(None, f"--env {name}={code}", f", env={quoted(code)}")
        case "factory":
            argument = InjectedArg(name, factory=_evaluate(code, namespace), expression=code)
            return argument, Edit(None, f"--factory {name}={as_one_word(code)}", f", factory={code}")
        case "expression" if code == name and name in namespace:  # as `--inject name` does
            return InjectedArg(name, namespace=namespace), Edit(None, f"--inject {name}", ", namespace=globals()")
        case "expression":
            argument = InjectedArg(name, _evaluate(code, namespace), expression=code)
            return argument, Edit(None, f"--inject {name}={as_one_word(code)}", f", defaultValue={code}")
        case "identity":
            claim = code or "sub"
            option = f"--caller {name}" if claim == "sub" else f"--caller {name}={claim}"
            return InjectedArg(name, caller=claim), Edit(None, option, f", caller={quoted(claim)}")
        case "caller":
            return InjectedArg(name, noDefaults=True), Edit(None, f"--supplied {name}", ", noDefaults=True")
    return InjectedArg(name), Edit(None, f"--hide {name}")


def _code_for(value: Any) -> str:
    """The code for a value that was typed as text. A secret gets a placeholder, which is never used."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    try:
        return "None" if hasattr(value, "get_secret_value") else encode(value, project_root())
    except NotPlain:
        raise DefinitionError(f'A {type(value).__name__} cannot be kept as text. Choose "Python value".') from None


def _evaluate(code: str, namespace: dict[str, Any]) -> Any:
    try:
        return eval(code, namespace)
    except (Exception, SystemExit) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise DefinitionError(
            f'{type(error).__name__}: {reason}. This box takes Python; for plain text, choose "Text".'
        ) from None
