"""Reads Python: walks the statements in order, following names through imports, assignments and calls."""

import ast
import re
from collections.abc import Sequence

from notebook_tools.safety import ipython
from notebook_tools.safety.calls import ScannedCall
from notebook_tools.safety.expressions import Expressions
from notebook_tools.safety.marks import UNKNOWN, is_marked
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.shell import read_shell
from notebook_tools.safety.values import ANYTHING, PATH, Function, Value, canonical, computed, either, sequence

MAX_CALL_DEPTH = 6
MAX_CALLS = 12  # how many calls of one function are followed with their own arguments


def read_python(scanner: Scanner, code: str) -> str:
    """Tell the scanner what Python code does."""
    reader = _PythonReader(scanner)
    reader.read_cell(code)
    reader.read_uncalled_functions()
    return UNKNOWN


class _PythonReader(Expressions):
    def __init__(self, scanner: Scanner) -> None:
        super().__init__(scanner)
        self.defined: list[Function] = []
        self.returned: list[list[Value]] = [[]]
        self.in_class = False

    def read_cell(self, code: str) -> None:
        if magic := ipython.split_cell_magic(code):
            self._cell_magic(*magic)
            return
        try:
            module = ipython.parse(code)
        except (SyntaxError, ValueError) as error:
            self.scanner.at(getattr(error, "lineno", None) or 1)
            self.scanner.flag("unparsed", getattr(error, "msg", ""))
        else:
            self.block(module.body)

    def read_uncalled_functions(self) -> None:
        """Read the functions that were never called or were passed on, assuming any arguments."""
        for function in self.defined:  # grows as inner functions are found
            if function.passed_on or not function.results:
                self._enter(function, None)

    def run_python(self, code: str) -> None:
        if self.scanner.is_readable(code):
            self.scanner.spend(len(code) // 20)
            with self.scanner.nested():
                self.read_cell(code)

    def magic(self, name: str, line: str, body: str | None) -> None:
        if is_marked(name):
            self.scanner.flag("run-unknown")
        elif body is not None:
            self.run_python(f"%%{name} {line}\n{body}")
        elif name in ("env", "set_env"):
            self.scanner.match("commands", "env", re.sub(r"[ =]+", "=", line.strip(), count=1), line)
        elif name == "cd":
            self.scanner.change_folder(self._with_variables(line).strip(" '\"") or "~")
        else:
            language, code = ipython.line_magic(name, line)
            if language == "python":
                self.run_python(code)
            elif language == "sql":
                self.scanner.sql(code)
            elif language == "bash":
                self.scanner.flag("start-process", code)
                self.scanner.run(self._with_variables(code), "bash")

    def _cell_magic(self, name: str, line: str, body: str) -> None:
        language = ipython.cell_language(self.scanner, name, line, body)
        if language == "python":
            self.read_cell(body)
        elif language == "bash":
            self.scanner.flag("start-process", f"%%{name}")
            read_shell(self.scanner, body)
        elif language == "sql":
            self.scanner.sql(body)
        elif language == "other":
            self.scanner.run(body, language)

    def _with_variables(self, command: str) -> str:
        """Fill in `{name}` and `$name` in a command from Python's variables, as IPython does."""

        def value(found: re.Match[str]) -> str:
            known = self.bound(found[1] or found[2])
            if known:
                return " ".join(known.texts)
            return UNKNOWN if found[1] else found[0]

        return re.sub(r"(?<!\$)\{([A-Za-z_]\w*)(?:[.(\[][^{}]*)?\}|\$(\w+)", value, command)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.scanner.at(statement.lineno)
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.bind(target, value)
            case ast.AnnAssign():
                self.value(node.annotation)
                if node.value:
                    self.bind(node.target, self.value(node.value))
            case ast.AugAssign():
                self.bind(node.target, self.operation(self.value(node.target), node.op, self.value(node.value)))
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._bind_definition(node.name, self.define(node), node.decorator_list)
            case ast.ClassDef():
                self._class(node)
            case ast.Return():
                self.returned[-1].append(self.value(node.value) if node.value else Value(()))
            case ast.For() | ast.AsyncFor():
                self.bind(node.target, self.value(node.iter).element)
                self._optional_block(node.body)
                self._optional_block(node.orelse)
            case ast.If():
                self.value(node.test)
                narrowed = self.narrowed(node.test)
                wider = {name: self.scopes[-1][name] for name in narrowed}
                self.scopes[-1].update(narrowed)
                self._optional_block(node.body)
                self.scopes[-1].update(
                    {name: wider[name] for name in wider if self.scopes[-1].get(name) is narrowed[name]}
                )
                self._optional_block(node.orelse)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    value = self.value(item.context_expr)
                    if item.optional_vars:
                        self.bind(item.optional_vars, value)
                self.block(node.body)
            case ast.Delete():
                for target in node.targets:
                    self.value(target)
                    if isinstance(target, ast.Name):
                        self.scopes[-1].pop(target.id, None)
            case ast.Global():
                self.global_names.update(node.names)
            case _:
                self._branches(node)

    def _branches(self, node: ast.AST) -> None:
        """Read any other statement, assuming that each of its blocks may or may not run."""
        for _, part in ast.iter_fields(node):
            children = part if isinstance(part, list) else [part]
            if children and isinstance(children[0], ast.stmt):
                self._optional_block(children)
                continue
            for child in children:
                if isinstance(child, ast.expr):
                    self.value(child)
                elif isinstance(child, ast.AST):
                    self._branches(child)

    def _optional_block(self, statements: Sequence[ast.stmt]) -> None:
        """Read a block that may not run. Afterwards, each name may hold its old value or its new one."""
        scope = self.scopes[-1]
        before = dict(scope)
        self.scanner.spend(len(scope) // 200)
        self.block(statements)
        for name, value in scope.items():
            if before.get(name) is not value:
                scope[name] = either([value, before.get(name) or self.bound(name, 1) or Value((), (name,))])

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, local = alias.name, alias.asname or alias.name.partition(".")[0]
                name = module if alias.asname else local
            else:
                module, local = node.module or "", alias.asname or alias.name
                name = f"{module}.{alias.name}"
            self.scanner.match("imports", module, "", module)
            if self.scanner.written(file := module.replace(".", "/") + ".py"):
                self.scanner.run_file(file, "python")
            if local == "*":
                self.star_imports.append(module)
            else:
                self.scopes[-1][local] = Value(names=(canonical(name),))

    def _class(self, node: ast.ClassDef) -> None:
        bases = [self.value(base) for base in [*node.bases, *(keyword.value for keyword in node.keywords)]]
        outer, self.in_class = self.in_class, True
        self.scopes.append({})
        self.block(node.body)
        members, self.in_class = self.scopes.pop(), outer
        for name, value in members.items():
            self.set_attribute(name, value)
        constructor = members.get("__init__", ANYTHING).functions
        self._bind_definition(node.name, Value(names=either(bases).names, functions=constructor), node.decorator_list)

    def _bind_definition(self, name: str, value: Value, decorators: Sequence[ast.expr]) -> None:
        for decorator in decorators:
            self.call(self.value(decorator), [value], {})
        self.scopes[-1][name] = value

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Value:
        for default in (*node.args.defaults, *filter(None, node.args.kw_defaults)):
            self.value(default)
        for parameter in _parameters(node.args):
            if isinstance(parameter.annotation, ast.Call):
                self.value(parameter.annotation)
        is_static = any(getattr(mark, "id", "") == "staticmethod" for mark in getattr(node, "decorator_list", ()))
        function = Function(node, self.scopes[: -1 if self.in_class else None], self.in_class and not is_static)
        self.defined.append(function)
        return Value(functions=(function,))

    def follow(self, function: Function, call: ScannedCall) -> Value:
        if len(self.returned) > MAX_CALL_DEPTH or len(function.results) >= MAX_CALLS:
            function.passed_on = True
            return computed(call.arguments)
        return self._enter(function, call)

    def _enter(self, function: Function, call: ScannedCall | None) -> Value:
        key = call and tuple(
            (name, v.texts, v.names) for name, v in (*enumerate(call.arguments), *call.keywords.items())
        )
        if key not in function.results:
            function.results[key] = ANYTHING  # what a recursive call gets
            outer = self.scopes, self.in_class, self.scanner.line
            self.scopes, self.in_class = [*function.scopes, {}], False
            self._pass_arguments(function, call)
            self.returned.append([])
            if isinstance(function.node, ast.Lambda):
                self.returned[-1].append(self.value(function.node.body))
            else:
                self.block(function.node.body)
            function.results[key] = either(self.returned.pop() or [ANYTHING])
            self.scopes, self.in_class, self.scanner.line = outer
        return function.results[key]

    def _pass_arguments(self, function: Function, call: ScannedCall | None) -> None:
        signature = function.node.args
        positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        scope = {parameter.arg: _unknown_argument(parameter) for parameter in _parameters(signature)}
        defaults = [
            *zip(positional[::-1], signature.defaults[::-1], strict=False),
            *zip((parameter.arg for parameter in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        for name, default in defaults:
            if default is not None:
                scope[name] = self.value(default) if call else either([self.value(default), scope[name]])
        if call:
            given = [ANYTHING, *call.arguments] if function.is_method else call.arguments
            scope.update(zip(positional, given, strict=False))
            scope.update({name: value for name, value in call.keywords.items() if name in scope})
            if signature.vararg:
                scope[signature.vararg.arg] = sequence(given[len(positional) :])
        self.scopes[-1].update(scope)


def _parameters(signature: ast.arguments) -> list[ast.arg]:
    rest = filter(None, (signature.vararg, signature.kwarg))
    return [*signature.posonlyargs, *signature.args, *signature.kwonlyargs, *rest]


def _unknown_argument(parameter: ast.arg) -> Value:
    """The value of a parameter whose argument is unknown. If it is annotated `Path`, it has a path's methods."""
    is_path = getattr(parameter.annotation, "id", getattr(parameter.annotation, "attr", "")) == "Path"
    return Value(names=PATH) if is_path else ANYTHING
