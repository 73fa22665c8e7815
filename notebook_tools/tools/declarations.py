"""Reading a C3 Type declaration."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.injection import UNSET

MAX_LENGTH = 1_000_000
_MAX_NESTING = 20

_PRIMITIVES: dict[str, Any] = {
    "string": str,
    "boolean": bool,
    "datetime": datetime,
    "decimal": Decimal,
    "binary": bytes,
    **dict.fromkeys(("int", "int16", "int32", "int64", "long", "bigint", "byte"), int),
    **dict.fromkeys(("float", "double", "number"), float),
    **dict.fromkeys(("json", "any"), Any),
}
_METHOD_WORDS = ("member", "private", "abstract", "final", "optional", "inline", "cached", "stateless")
_TOKEN = re.compile(
    r"""(?P<doc>/\*\*(?!/).*?\*/) | (?P<space>\s+|//[^\n]*|/\*.*?\*/)
      | (?P<literal>"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)
      | (?P<word>[A-Za-z_][\w.-]*) | (?P<mark>/\*|.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Argument(NamedTuple):
    name: str
    annotation: Any
    required: bool
    default: Any


class Method(NamedTuple):
    name: str
    line: int
    is_member: bool
    arguments: list[Argument]
    returns: Any
    doc: str


@dataclass(frozen=True)
class Declaration:
    """A Type, as declared by `text`. Its fields are read and not kept, since no tool is made from one."""

    name: str
    line: int
    doc: str
    methods: list[Method]
    text: str


class _Token(NamedTuple):
    kind: str
    text: str
    line: int
    doc: str


def parse_declaration(text: str) -> Declaration:
    """Read the declaration of one Type. An error names its line."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise DefinitionError(f"A Type declaration is text of at most {MAX_LENGTH:,} characters.")
    return _Parser(text).declaration()


def _tokens(text: str) -> list[_Token]:
    """Each token carries the doc comment before it."""
    tokens, line, doc = [], 1, ""
    for match in _TOKEN.finditer(text.removeprefix("\ufeff").replace("\xa0", " ")):
        if match[0] == "/*":
            raise DefinitionError(f"Line {line}: this comment is never closed. End it with */.")
        if match.lastgroup == "doc":
            doc = "\n".join(row.strip().removeprefix("*").removeprefix(" ") for row in match[0][3:-2].splitlines())
            # A tag runs on to the next one, which a docstring says by indenting.
            prose, *tags = re.split(r"(?:^|\s)(?=@(?:param|returns?)\b)", doc)
            doc = "\n".join([prose.strip(), "", *(" ".join(tag.split()) for tag in tags)]).strip()
        elif match.lastgroup != "space":
            tokens.append(_Token(match.lastgroup or "", match[0], line, doc))
            doc = ""
        line += match[0].count("\n")
    return [*tokens, _Token("end", "", tokens[-1].line if tokens else 1, "")]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, _tokens(text), 0

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _advance(self) -> _Token:
        token = self._next
        self._at += token.kind != "end"
        return token

    def _take(self, text: str) -> bool:
        return self._next.text == text and bool(self._advance())

    def _fail(self, wanted: str) -> NoReturn:
        found = "the end" if self._next.kind == "end" else repr(self._next.text[:40])
        raise DefinitionError(f"Line {self._next.line}: expected {wanted}, but found {found}.")

    def _expect(self, text: str) -> None:
        if not self._take(text):
            self._fail(repr(text))

    def _name(self, wanted: str) -> _Token:
        if self._next.kind != "word" or not self._next.text.isidentifier():
            self._fail(wanted)
        return self._advance()

    def declaration(self) -> Declaration:
        doc = self._preamble()
        while self._next.text in ("entity", "extendable", "abstract", "final", "remix", "private"):
            self._advance()
        self._expect("type")
        name = self._name("the type's name")
        if self._next.text in ("extends", "mixes", "schema", "type"):
            while self._next.kind in ("word", "literal") or self._next.text in (",", "<", ">"):
                self._advance()
        self._expect("{")
        methods: dict[str, Method] = {}
        while not self._take("}"):
            if method := self._member():
                if method.name in methods:
                    raise DefinitionError(f"Line {method.line}: {method.name!r} is declared twice. Keep one.")
                methods[method.name] = method
        if self._next.kind != "end":
            self._fail("nothing more, since a declaration holds one type")
        return Declaration(name.text, name.line, doc, list(methods.values()), self._text)

    def _preamble(self) -> str:
        """Pass over annotations such as `@db(index=["id"])`, and give the doc comment."""
        doc = self._next.doc
        while self._take("@"):
            self._name("an annotation's name")
            depth = int(self._take("("))
            while depth:
                if self._next.kind == "end":
                    self._fail("')'")
                depth += {"(": 1, ")": -1}.get(self._advance().text, 0)
            doc = doc or self._next.doc
        return doc

    def _member(self) -> Method | None:
        doc = self._preamble()
        name = self._name("a member's name or '}'")
        self._expect(":")
        words = []
        while self._next.text in _METHOD_WORDS:
            words.append(self._advance().text)
        if not self._take("function"):
            if words or self._tokens[self._at + (self._next.kind != "end")].text == "(":
                self._fail("'function'")
            self._typed(name.text)
            self._end_of_member()
            return None
        self._expect("(")
        arguments: list[Argument] = []
        while not self._take(")"):
            parameter = self._name("a parameter's name or ')'")
            if any(argument.name == parameter.text for argument in arguments):
                raise DefinitionError(f"Line {parameter.line}: {parameter.text!r} is declared twice. Keep one.")
            self._expect(":")
            arguments.append(self._typed(parameter.text))
            if not self._take(",") and self._next.text != ")":
                self._fail("',' or ')'")
        returns: Any = None
        if self._take(":"):
            result = self._typed("")
            returns = result.annotation if result.required or result.annotation is Any else result.annotation | None
        self._end_of_member()
        return Method(name.text, name.line, "member" in words, arguments, returns, doc)

    def _end_of_member(self) -> None:
        """Pass over the rest of the line, such as `py` or `js server`, unless another member starts on it."""
        line = self._tokens[self._at - 1].line
        while self._next.line == line and self._next.kind in ("word", "literal"):
            if self._tokens[self._at + 1].text == ":":
                return
            self._advance()
        if not self._take(";"):
            self._take(",")

    def _typed(self, name: str) -> Argument:
        required = self._take("!")
        annotation = self._type(0)
        return Argument(name, annotation, required, self._literal() if self._take("=") else UNSET)

    def _literal(self) -> Any:
        text = self._next.text
        try:
            value = text[1:-1] if self._next.kind == "literal" and text[0] == "'" else json.loads(text)
        except ValueError:
            self._fail("a number, a quoted text, true, false or null")
        self._advance()
        return value

    def _type(self, depth: int) -> Any:
        if depth > _MAX_NESTING:
            self._fail(f"a type that nests at most {_MAX_NESTING} deep")
        self._take("!")
        if self._take("["):
            item = self._type(depth + 1)
            self._expect("]")
            return list[item]  # type: ignore[valid-type]
        if self._next.kind != "word":
            self._fail("a type")
        token = self._advance()
        if token.text in ("map", "set"):
            self._expect("<")
            parts = [self._type(depth + 1)]
            if token.text == "map":
                self._expect(",")
                parts.append(self._type(depth + 1))
            self._expect(">")
            return (dict if token.text == "map" else set)[*parts]
        if token.text == "long":
            self._take("int")
        if token.text in _PRIMITIVES:
            return _PRIMITIVES[token.text]
        if token.text[0].isupper():
            return type(token.text, (), {"__module__": "c3"})  # another Type, which has no JSON form and is injected
        raise DefinitionError(
            f"Line {token.line}: there is no primitive type {token.text!r}.{did_you_mean(token.text, _PRIMITIVES)} "
            f"Use one of {', '.join(_PRIMITIVES)}."
        )
