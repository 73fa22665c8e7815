"""Turning what was typed into a card into an injected argument, and into the code that does the same."""

import json
from typing import Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.masking import mask
from notebook_tools.publishing.hidden import variable_name
from notebook_tools.tools.tool import Tool


def inject(tool: Tool, name: str, kind: str, text: str, namespace: dict[str, Any]) -> str:
    """Hide an argument, with its value from the source `kind`. Returns the code that makes the edit last."""
    argument, keywords = _argument(name, kind, text, namespace)
    before = {hidden.name for hidden in tool.nonLlmKwargs}
    variable = variable_of(tool, namespace)
    if kind == "default" and name in before:
        # An update with no source keeps the earlier one, so the list is set whole: the argument is never exposed.
        tool.nonLlmKwargs = [argument if hidden.name == name else hidden for hidden in tool.nonLlmKwargs]
        variable += f".removeNonLlmKwargs([{_quoted(name)}])"
    else:
        tool.updateNonLlmKwargs([argument])
    [applied] = (hidden for hidden in tool.nonLlmKwargs if hidden.name == name)
    note = ""
    if kind in ("text", "secret", "expression") and applied.is_secret(tool.redact_fields):
        secrets = applied.secrets(applied.current(), tool.redact_fields)
        if kind != "expression" or mask(text, secrets) != text:
            env = variable_name(tool.name, name)
            keywords = f", env={_quoted(env)}"
            note = f"# A secret does not belong in a notebook: set {env} in the environment or in .env.\n"
    update = f"{variable}.updateNonLlmKwargs([InjectedArg(name={_quoted(name)}{keywords})])"
    return _with_imports(note + update, "InjectedArg", namespace)


def reveal(tool: Tool, name: str, namespace: dict[str, Any]) -> str:
    """Show an argument to the model again. Returns the code that makes the edit last."""
    tool.removeNonLlmKwargs([name])
    return _with_imports(f"{variable_of(tool, namespace)}.removeNonLlmKwargs([{_quoted(name)}])", "", namespace)


def variable_of(tool: Tool, namespace: dict[str, Any]) -> str:
    """An expression for the tool: the notebook's own name for it, if it has one."""
    names = (name for name in (tool.name, *namespace) if namespace.get(name) is tool and not name.startswith("_"))
    return next(names, f"Gallery()[{_quoted(tool.name)}]")


def _argument(name: str, kind: str, text: str, namespace: dict[str, Any]) -> tuple[InjectedArg, str]:
    """The argument, and its keywords after `name` as code."""
    code = text.strip()
    if not code and kind in ("secret", "env", "factory", "expression"):
        raise DefinitionError(f"Type where `{name}` gets its value, or choose another source.")
    match kind:
        case "text":
            return InjectedArg(name, text, expression=repr(text)), f", defaultValue={_quoted(text)}"
        case "secret":
            return InjectedArg(name, text, secret=True), ""
        case "env":
            return InjectedArg(name, env=code), f", env={_quoted(code)}"
        case "factory":
            return InjectedArg(name, factory=_evaluate(code, namespace), expression=code), f", factory={code}"
        case "expression" if code == name and name in namespace:  # as `--inject name` does
            return InjectedArg(name, namespace=namespace), ", namespace=globals()"
        case "expression":
            return InjectedArg(name, _evaluate(code, namespace), expression=code), f", defaultValue={code}"
        case "caller":
            return InjectedArg(name, noDefaults=True), ", noDefaults=True"
    return InjectedArg(name), ""


def _evaluate(code: str, namespace: dict[str, Any]) -> Any:
    try:
        return eval(code, namespace)
    except (Exception, SystemExit) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise DefinitionError(
            f'{type(error).__name__}: {reason}. This box takes Python; for plain text, choose "Text".'
        ) from None


def _with_imports(code: str, needed: str, namespace: dict[str, Any]) -> str:
    names = [name for name in ("Gallery" * ("Gallery()[" in code), needed) if name and name not in namespace]
    return f"from notebook_tools import {', '.join(names)}\n\n{code}" if names else code


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
