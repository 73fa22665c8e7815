"""Works out the possible values of a Python expression, checking each call in it on the way."""

import ast
from abc import ABC, abstractmethod
from dataclasses import replace

from notebook_tools.safety import calls, results
from notebook_tools.safety.calls import ScannedCall
from notebook_tools.safety.marks import CONTENTS, DECODED, SECRET, UNKNOWN, is_marked
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.values import (
    ANYTHING,
    NUMBER,
    PATH,
    Function,
    Value,
    canonical,
    combined,
    computed,
    concatenated,
    either,
    formatted,
    joined_path,
    sequence,
    spelled,
)

MAX_NAME = 200

_KNOWN = {
    "sys.executable": "python",
    "os.sep": "/",
    "os.path.sep": "/",
    "os.curdir": ".",
    "os.pardir": "..",
    "os.devnull": "/dev/null",
    "os.environ": SECRET,
    "os.environb": SECRET,
    "__file__": "script.py",
}
_INTERNALS = ("__globals__", "__subclasses__", "__builtins__", "f_globals", "f_builtins")


class Expressions(ABC):
    """The half of the Python reader that handles expressions and names."""

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.scopes: list[dict[str, Value]] = [{}]
        self.global_names: set[str] = set()
        self.star_imports: list[str] = []
        self._attributes: dict[str, Value] = {}  # by name alone, whatever object they were set on

    @abstractmethod
    def define(self, node: ast.Lambda) -> Value:
        """Note a function, to be read when it is called."""

    @abstractmethod
    def follow(self, function: Function, call: ScannedCall) -> Value:
        """Read a function's body with the arguments of one call."""

    @abstractmethod
    def run_python(self, code: str) -> None:
        """Read code that runs with the current names."""

    @abstractmethod
    def magic(self, name: str, line: str, body: str | None) -> None:
        """Read an IPython magic."""

    def bound(self, name: str, skip: int = 0) -> Value | None:
        """The value that the code gave a name, ignoring the innermost `skip` scopes."""
        for scope in self.scopes[::-1][skip:]:
            if name in scope:
                return scope[name]
        return None

    def bind(self, target: ast.expr, value: Value) -> None:
        """Record the assignment of `value` to `target`."""
        match target:
            case ast.Name(id=name):
                self.scopes[-1][name] = value
                if name in self.global_names:
                    self.scopes[0][name] = either([value, self.scopes[0].get(name, value)])
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                fits = value.items is not None and len(value.items) == len(targets)
                for index, inner in enumerate(targets):
                    self.bind(inner, value.items[index] if value.items and fits else value.element)
            case ast.Starred():
                self.bind(target.value, value)
            case ast.Attribute():
                self.value(target.value)
                self.set_attribute(target.attr, value)
            case ast.Subscript():
                container, key = self.value(target.value), self.value(target.slice)
                if "os.environ" in container.names:
                    self.scanner.match("commands", "(assignment)", f"{key.text}={value.text}", key.text)
                elif isinstance(target.value, ast.Name):
                    self.bind(target.value, replace(either([container.element, value]), items=None))

    def set_attribute(self, name: str, value: Value) -> None:
        """Remember what an attribute of this name may hold."""
        self._attributes[name] = either([self._attributes[name], value]) if name in self._attributes else value

    def value(self, node: ast.expr) -> Value:
        """The possible values of an expression."""
        match node:
            case ast.Constant(value=constant):
                return Value((constant.decode("latin-1") if isinstance(constant, bytes) else _constant_text(constant),))
            case ast.Name(id=name):
                if is_marked(name):
                    self.scanner.flag("run-unknown")
                return self.bound(name) or self._named((name, *(f"{module}.{name}" for module in self.star_imports)))
            case ast.Attribute():
                return self.attribute(self.value(node.value), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.List(elts=elements) | ast.Tuple(elts=elements) | ast.Set(elts=elements):
                items = self._values(elements)
                if len(items) == 2 and items[1].items is not None:  # a function and its arguments, as for pickle
                    self._callbacks([items[0], *items[1].items], {})
                return sequence(items)
            case ast.BinOp():
                return self.operation(self.value(node.left), node.op, self.value(node.right))
            case ast.Subscript():
                return self._subscript(self.value(node.value), node.slice)
            case ast.JoinedStr():
                return concatenated(self._values(node.values))
            case ast.UnaryOp(op=ast.USub()):
                return combined([self.value(node.operand)], "-".__add__)
            case ast.FormattedValue(format_spec=None) | ast.Await() | ast.Starred():
                return self.value(node.value)
            case ast.Dict():
                self._values([key for key in node.keys if key])
                return replace(either(self._values(node.values)), items=None)
            case ast.IfExp():
                self.value(node.test)
                return either(self._values([node.body, node.orelse]))
            case ast.BoolOp():
                return either(self._values(node.values))
            case ast.NamedExpr():
                self.bind(node.target, value := self.value(node.value))
                return value
            case ast.Compare():
                self._values([node.left, *node.comparators])
                return NUMBER
            case ast.Lambda():
                return self.define(node)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
        return computed([self.value(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)])

    def _values(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            value = self.value(node)
            values += value.items if isinstance(node, ast.Starred) and value.items is not None else [value]
        return values

    def _named(self, names: tuple[str, ...], texts: tuple[str, ...] = (UNKNOWN,)) -> Value:
        return Value(next(((_KNOWN[name],) for name in names if name in _KNOWN), texts), names)

    def attribute(self, owner: Value, name: str) -> Value:
        """The possible values of `owner.name`."""
        if is_marked(name):
            self.scanner.match("calls", f"{owner.names[0] if owner.names else ''}.(computed)", name, "")
            return computed([owner, Value((name,))])
        if name in _INTERNALS:
            self.scanner.match("calls", "(internals)", f"{' '.join(owner.names)}.{name}", name)
        if name == "__dict__":
            return owner
        if owner.names == PATH and name in ("parent", "parents", "name", "stem"):
            return results.part_of_path(owner, name)
        names = tuple(canonical(f"{parent[-MAX_NAME:]}.{name}") for parent in owner.names or ("?",))
        value = self._named(names, owner.texts if name in ("name", "path") else computed([owner]).texts)
        if name in self._attributes:
            return either([self._attributes[name], Value((), names)])
        return value

    def operation(self, left: Value, operator: ast.operator, right: Value) -> Value:
        """The possible results of a binary operation."""
        if isinstance(operator, ast.Add):
            if left.items is not None or right.items is not None:
                return sequence([item for side in (left, right) for item in (side.items or [side])])
            return concatenated([left, right])
        if isinstance(operator, ast.Div):
            return joined_path([left, right], PATH)
        if isinstance(operator, ast.Mod):
            return formatted(left, right.items or [right], {}, percent=True)
        return computed([left, right], left.names + right.names if isinstance(operator, ast.BitOr) else ())

    def _subscript(self, container: Value, index: ast.expr) -> Value:
        key = self.value(index)
        if isinstance(index, ast.Slice):
            if ast.unparse(index) == "::-1":
                return spelled(text[::-1] for text in container.texts)
            return container.element if container.items is not None else computed([container])
        if container.items is not None:
            position = int(key.text) if key.text.isdecimal() and len(key.text) < 6 else len(container.items)
            return container.items[position] if position < len(container.items) else container.element
        return self.item(container, key)

    def item(self, container: Value, key: Value) -> Value:
        """The possible values of `container[key]`. The container may be a namespace such as `globals()`."""
        if "os.environ" in container.names:
            return results.environment_variable(key)
        if "sys.modules" in container.names:
            return results.module(self.scanner, key)
        if {"globals()", "locals()", "vars()"} & set(container.names):
            return either([self.bound(name) or self._named((name,)) for name in key.texts])
        if container.texts == (CONTENTS,):  # one field of a file is not the file
            return ANYTHING
        if container.names and container.names != PATH:  # such as os.__dict__["system"], or a table of functions
            members = [self.attribute(container, name) for name in key.texts if name.isidentifier()]
            return either([container, *(replace(member, texts=()) for member in members)])
        return container

    def narrowed(self, test: ast.expr) -> dict[str, Value]:
        """Narrower values for wildcard file names, given that a test such as `name.endswith(".tmp")` is true."""
        match test:
            case ast.BoolOp(op=ast.And()):
                return {name: value for part in test.values for name, value in self.narrowed(part).items()}
            case (
                ast.Call(func=ast.Attribute(value=subject, attr="endswith" | "startswith"), args=[piece])
                | ast.Compare(left=piece, ops=[ast.In()], comparators=[subject])
                | ast.Compare(left=subject, ops=[ast.Eq()], comparators=[piece])
            ) if isinstance(piece, ast.Constant | ast.Tuple):
                name = next((node.id for node in ast.walk(subject) if isinstance(node, ast.Name)), "")
                value = self.scopes[-1].get(name)
                if value and value.text.endswith("*"):
                    return {name: replace(value, texts=concatenated([value, self.value(piece)]).texts)}
        return {}

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        self.scopes.append({})
        for generator in node.generators:
            self.bind(generator.target, self.value(generator.iter).element)
            for test in generator.ifs:
                self.value(test)
                self.scopes[-1].update(self.narrowed(test))
        result = self._values([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])[-1]
        self.scopes.pop()
        return replace(result, items=None)

    def _call(self, node: ast.Call) -> Value:
        receiver, method = None, ""
        if isinstance(node.func, ast.Attribute):
            receiver, method = self.value(node.func.value), node.func.attr
        callee = self.attribute(receiver, method) if receiver else self.value(node.func)
        arguments = self._values(node.args)
        keywords = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        self.scanner.at(node.lineno)
        self.scanner.spend(len((receiver or callee).text) // 50)
        if receiver and arguments and method in ("append", "extend", "add") and isinstance(node.func, ast.Attribute):
            added = sequence(arguments) if method != "extend" else arguments[0]
            if receiver.items is not None and isinstance(node.func.value, ast.Name):
                self.bind(node.func.value, self.operation(receiver, ast.Add(), added))
        return self.call(callee, arguments, keywords, receiver)

    def call(
        self, callee: Value, arguments: list[Value], keywords: dict[str, Value], receiver: Value | None = None
    ) -> Value:
        """Check a call against the rules, and return its possible results."""
        outcomes = []
        for name in callee.names:
            call = ScannedCall(self.scanner, name, arguments, keywords, receiver or callee)
            outcomes.append(self._indirect(call) or calls.weigh(call, self.run_python) or results.result(call))
        unnamed = ScannedCall(self.scanner, "", arguments, keywords, callee)
        if callee.functions:
            outcomes = [replace(outcome, texts=()) for outcome in outcomes]
            outcomes += [self.follow(function, unnamed) for function in callee.functions]
        elif not (callee.names and callee.names[0] in ("isinstance", "issubclass", "getattr", "hasattr", "help")):
            self._callbacks(arguments, keywords)
        return either(outcomes) if outcomes else computed([callee, *arguments])

    def _indirect(self, call: ScannedCall) -> Value | None:
        """Handle reflection such as `getattr`, and calls into IPython. Returns the call's value, if known."""
        first, second = call.argument(0), call.argument(1)
        if call.name in ("getattr", "inspect.getattr_static") or call.method == "__getattribute__":
            owner, key = (call.receiver, first) if len(call.arguments) == 1 else (first, second)
            return either([self.attribute(owner, name) for name in key.texts] or [ANYTHING])
        if call.name in ("operator.attrgetter", "operator.methodcaller"):
            return Value(first.texts, (call.name + "()",), tuple(call.arguments))
        if call.name in ("operator.attrgetter()", "operator.methodcaller()") and call.receiver.items:
            key, *rest = call.receiver.items
            member = self.attribute(first, key.text)
            return member if "attrgetter" in call.name else self.call(member, rest, {}, first)
        if call.name == "vars" and call.arguments:
            return first
        if call.name == "setattr":
            self.set_attribute(second.text, call.argument(2))
        elif call.method in ("get", "pop") and call.receiver.names[:1] in (("os.environ",), ("sys.modules",)):
            return self.item(call.receiver, first)
        elif call.method in ("run_line_magic", "run_cell_magic"):
            self.magic(first.text, second.text, call.argument(2).text if call.method == "run_cell_magic" else None)
        elif call.name == "get_ipython().magic":
            self.run_python("%" + first.text.lstrip("%"))
        elif call.name in ("len", "int", "float", "range", "round") and DECODED not in first.text:
            return NUMBER
        return None

    def _callbacks(self, arguments: list[Value], keywords: dict[str, Value]) -> None:
        """Treat a function passed to `map`, `partial`, a thread and so on as called with the later arguments."""
        for index, value in enumerate([*arguments, *keywords.values()]):
            for function in value.functions:
                function.passed_on = True
            if names := tuple(name for name in value.names if calls.has_effects(self.scanner, name)):
                following = keywords["args"].items if "args" in keywords else None
                self.call(Value(names=names), list(following or arguments[index + 1 :] or [ANYTHING]), {})


def _constant_text(constant: object) -> str:
    """A constant as text. A huge integer becomes "0": it may be too long to print, and its digits do not matter."""
    return "0" if isinstance(constant, int) and constant.bit_length() > 64 else str(constant)
