"""The code that makes a stored tool again: a `%%tool` line, or Python statements."""

import ast
import json
import keyword
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from notebook_tools.core.docstrings import parse_docstring
from notebook_tools.publishing import syntax
from notebook_tools.publishing.literals import Group, Text, Writer, laid_out, quoted
from notebook_tools.publishing.outside_names import single_imports
from notebook_tools.publishing.plain import imports_for
from notebook_tools.store.entry import Entry, Injection


class Imports:
    """The imports that generated code needs, under names that mean nothing else in `source` and are not `taken`."""

    def __init__(self, source: str, taken: Iterable[str] = ()) -> None:
        body = statements_of(source)
        self._added: dict[str, set[str]] = {}
        self.shared: dict[Injection, str] | None = None
        """The variable of each hidden argument that several tools share; None if tools are written one by one."""
        self._bound = syntax.bound_names(body) | set(taken)
        self._present = {line for statement in body for line in single_imports(statement)}

    def name(self, module: str, name: str) -> str:
        """Import `name` from `module`, and return the name under which the code must use it."""
        line, alias = f"from {module} import {name}", name
        if line in self._present:
            return name
        while alias in self._bound:
            alias += "_"
        self._added.setdefault(module, set()).add(name if alias == name else f"{name} as {alias}")
        return alias

    @property
    def lines(self) -> list[str]:
        """The import statements to add."""
        return [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(self._added.items())]

    def ours(self, name: str) -> str:
        """Import `name` from `notebook_tools`, and return the name under which the code must use it."""
        return self.name("notebook_tools", name)

    def value(self, expression: str) -> str:
        """Import the constructors that a stored value uses, and return its expression with any aliases applied."""
        for line in imports_for(expression):
            _, module, _, name = line.split()
            if (alias := self.name(module, name)) != name:
                from notebook_tools.publishing.export.renaming import renamed

                expression = renamed(expression, name, alias)
        return expression


def statements_of(source: str | None) -> list[ast.stmt]:
    """The top-level statements; none if the source does not parse, so that it can still be loaded for repair."""
    tree = syntax.parse(source or "")
    return tree.body if tree else []


def variable_for(entry: Entry) -> str:
    """The variable for a tool: its name if that is an identifier, and else its function's, as under `%%tool`."""
    variable = entry.attribute if fits_a_magic(entry) and not entry.name.isidentifier() else entry.name
    variable = variable.replace("-", "_")
    return f"tool_{variable}" if variable[0].isdigit() or keyword.iskeyword(variable) else variable


def magic_line(entry: Entry) -> str:
    """The `%%tool` line that gives a function all of an entry's options."""
    words = ["%%tool", entry.name]
    if entry.attribute != entry.name.replace("-", "_"):
        words += ["--function", entry.attribute]
    for injection in entry.inject:
        words += _hiding_options(injection)
    options: list[tuple[str, object]] = [
        ("--init", entry.init),
        ("--action", entry.action),
        ("--runtime", entry.runtime),
        ("--timeout", entry.timeout),
        ("--rate-limit", entry.rate_limit),
        ("--concurrency", entry.concurrency),
        *(("--permission", permission) for permission in entry.permissions),
        *(("--redact", name) for name in entry.redact_fields),
        *(("--example", json.dumps(example)) for example in entry.json("examples") or ()),
    ]
    for option, value in options:
        if value is not None:
            words += [option, value if isinstance(value, str) and value.isidentifier() else shlex.quote(str(value))]
    if (description := own_description(entry)) is not None:
        plain = description.isprintable() and "'" not in description and not description.startswith(("-", "("))
        words += ["--description", f"'{description}'" if plain else f"({quoted(description)})"]
    return " ".join(words)


def _hiding_options(injection: Injection) -> list[str]:
    name = injection.name
    if injection.env:
        words = ["--env", f"{name}={injection.env}" + (f":{injection.env_type}" if injection.env_type else "")]
    elif injection.caller:
        words = ["--caller", name if injection.caller == "sub" else shlex.quote(f"{name}={injection.caller}")]
    elif injection.factory:
        words = ["--factory", f"{name}={injection.factory}"]
    elif injection.variable:
        words = ["--inject", name if injection.variable == name else f"{name}={injection.variable}"]
    elif injection.value is not None:
        words = ["--inject", f"{name}={injection.value}"]
    else:
        words = ["--hide" if injection.default else "--supplied", name]
    return words if injection.secret is None else [*words, "--secret" if injection.secret else "--not-secret", name]


def fits_a_magic(entry: Entry) -> bool:
    """Whether one `%%tool` line can say all that the entry does."""
    return entry.style == "function" and "." not in entry.attribute


def own_description(entry: Entry) -> str | None:
    """The stored description, unless it is just what the function's docstring gives."""
    for statement in reversed(statements_of(entry.source)):
        if isinstance(statement, syntax.Function) and statement.name == entry.attribute:
            if parse_docstring(ast.get_docstring(statement, clean=False)).prose == entry.description:
                return None
            return entry.description
    return entry.description or None


def construction(entry: Entry, variable: str, imports: Imports) -> str:
    """Python that follows an entry's source, and binds `variable` to the tool with all of its options."""
    options = list(_options(entry, imports))
    target, name = entry.attribute, quoted(entry.name)
    if entry.style == "subclass":
        return _instance(entry, variable, options)
    if entry.style == "method":
        owner, _, method = target.rpartition(".")
        kind = imports.ours("C3Method")
        spec = [("spec=", _call(f"{kind}.Spec", options))] if options else []
        made = _call(f"{kind}.createFromObjAndMethodName", [("", owner), ("", quoted(method)), *spec])
    elif entry.style == "executor":
        schema = [("input_schema=", _data(entry.json("input_schema")))] if entry.input_schema else []
        made = _call(imports.ours("Tool"), [("name=", name), *schema, ("executor=", target), *options])
    elif entry.target is None:
        made = _call(imports.ours("tool"), [("", target), *options])
    else:
        made = _call(imports.ours("tool"), [("", name), *options], f"({target})")
    return _assignment(variable, made)


def change_of_folder(entry: Entry, imports: Imports) -> tuple[str, str]:
    """The statements to put before and after the code of a tool that loads in a folder of its own; else empty."""
    if entry.folder is None:
        return "", ""
    enter = f"{imports.name('contextlib', 'chdir')}({imports.ours('project_path')}({quoted(entry.folder)}))"
    stack = f"_folder = {imports.name('contextlib', 'ExitStack')}()"
    return f"{stack}\n_folder.enter_context({enter})", "_folder.close()"


def fits_own_module(entry: Entry) -> bool:
    """Whether `createFromPySrc` can make the tool: it finds the function by name, and cannot reach a factory."""
    by_name = entry.attribute == entry.name.replace("-", "_") and "." not in (entry.init or "")
    return entry.style == "function" and by_name and not any(each.factory or each.variable for each in entry.inject)


def in_own_module(entry: Entry, variable: str, imports: Imports) -> str:
    """Python that makes a function's tool from its source as text, so that none of its names is shared."""
    source, native = entry.source or "", imports.ours("NativePy")
    readable = "'''" not in source and source.endswith("\n") and "\r" not in source
    text = f"r'''{source}'''" if readable else quoted(source)
    spec = laid_out(_call(f"{native}.Spec", list(_options(entry, imports))), len("    spec="), "    ")
    return f"{variable} = {native}.createFromPySrc(\n    {text},\n    {quoted(entry.name)},\n    spec={spec},\n)"


def _instance(entry: Entry, variable: str, options: Sequence[tuple[str, Text]]) -> str:
    """The statements that make a subclass's tool, and set as attributes the options that its class does not state."""
    body = statements_of(entry.source)
    kind = next((node for node in body if isinstance(node, ast.ClassDef) and node.name == entry.attribute), None)
    stated = {re.sub(r":[^=]*=", " =", ast.unparse(node), count=1) for node in kind.body} if kind else set()
    made = f"{entry.attribute}()" if kind else entry.attribute
    lines = [] if made == variable else [f"{variable} = {made}"]
    for prefix, value in options:
        option = prefix.removesuffix("=")
        if (
            option not in ("initFunction", "actionRequirement")
            and ast.unparse(ast.parse(_assignment(option, value))) not in stated
        ):
            lines.append(_assignment(f"{variable}.{option}", value))
    return "\n".join(lines)


def _options(entry: Entry, imports: Imports) -> Iterator[tuple[str, Text]]:
    if (description := own_description(entry)) is not None:
        yield "description=", quoted(description)
    if entry.inject:
        yield "nonLlmKwargs=", _list(_injected_arg(injection, imports) for injection in entry.inject)
    if entry.init:
        yield "initFunction=", entry.init if entry.style != "function" or "." in entry.init else quoted(entry.init)
    if entry.permissions:
        yield "permissions=", _list(f"{imports.ours('ToolPermission')}.{name.upper()}" for name in entry.permissions)
    plain = {
        "action": entry.action,
        "examples": entry.json("examples"),
        "redact_fields": list(entry.redact_fields),
        "timeout": entry.timeout,
        "rate_limit": entry.rate_limit,
        "concurrency": entry.concurrency,
        "actionRequirement": entry.runtime,
    }
    yield from ((f"{option}=", _data(value)) for option, value in plain.items() if value)


def _injected_arg(injection: Injection, imports: Imports) -> Text:
    follows = injection.variable == injection.name
    variable = None if follows else injection.variable
    arguments = {
        "name": quoted(injection.name),
        "defaultValue": imports.value(injection.value) if injection.value else variable,
        "namespace": "globals()" if follows else None,
        "env": injection.env and quoted(injection.env),
        "env_type": injection.env_type and quoted(injection.env_type),
        "caller": injection.caller and quoted(injection.caller),
        "factory": injection.factory,
        "noDefaults": "True" if injection.is_left_to_caller else None,
        "secret": None if injection.secret is None else str(injection.secret),
    }
    made = _call(imports.ours("InjectedArg"), [(f"{key}=", text) for key, text in arguments.items() if text])
    if imports.shared is None or injection.shared in (None, "read"):
        return made
    if injection in imports.shared:
        return imports.shared[injection]
    imports.shared[injection] = variable = f"shared_{injection.name}_{len(imports.shared) + 1}"
    return Group(f"{variable} := {made.opening}", made.items, made.closing)


def _data(value: Any) -> Text:
    return Writer(Path()).write(value)


def _call(function: str, arguments: Sequence[tuple[str, Text]], then: str = "") -> Group:
    return Group(f"{function}(", list(arguments), f"){then}")


def _list(items: Iterable[Text]) -> Group:
    return Group("[", [("", item) for item in items], "]")


def _assignment(target: str, value: Text) -> str:
    return f"{target} = {laid_out(value, len(target) + 3)}"
