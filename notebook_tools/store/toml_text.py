"""TOML as text: where its tables lie, and how to spell a value.

`tomllib` does the reading. This module lets one table be replaced while every other byte stays as written, in a
seventh of the time that tomlkit takes. tomlkit's multi-line strings also lose the CR of a CRLF, and tomli-w escapes
each quote and backslash of a tool's source, which people are meant to review.
"""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

MERGE_MARKER = re.compile(r"^(?:<{7}|>{7}|\|{7})(?=[ \r\n]|\Z)", re.MULTILINE)

# Atomic groups, since before Python 3.11.5 a possessive group that looks ahead matches wrongly.
_TOKEN = re.compile(
    r"""
      "{3} (?> (?: [^"\\]++ | \\. | "{1,2}(?!") )* ) "{3,5}
    | '{3} (?> (?: [^']++ | '{1,2}(?!') )* ) '{3,5}
    | " (?> (?: [^"\\]++ | \\. )* ) "
    | ' [^']*+ '
    | \# [^\r\n]*+
    | [\[\]]
    | [^\s"'\#\[\]]++ (?> (?: [ \t]++ [^\s"'\#\[\]]++ )* )
    """,
    re.VERBOSE | re.DOTALL,
)
_HEADER = re.compile(r"""\[+[ \t]*["']?([^\s"'.\]]*)["']?[ \t]*(\.?)""")
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


@dataclass
class Span:
    """The whole lines of one table, from its header to its last value, with its sub-tables."""

    start: int
    end: int
    comments: list[str] = field(default_factory=list)


def table_spans(text: str, name: str) -> list[Span]:
    """Find each `[[name]]` table in valid TOML. Comments after a table's last value are not part of it."""
    spans: list[Span] = []
    current: Span | None = None
    comments: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        first = text[start]
        if first == "#":
            comments.append(token.group())
            continue
        if first == "[" and depth == 0:
            line_start = text.rfind("\n", 0, start) + 1
            header = _HEADER.match(text, start)
            if header and not text[line_start:start].strip():
                if header[1] != name or not header[2]:
                    current, comments = None, []
                if header[1] == name and not header[2]:
                    spans.append(current := Span(line_start, end))
        depth += (first == "[") - (first == "]")
        if current:
            current.end = end
            if comments:
                current.comments += comments
                comments = []
    for span in spans:
        line_end = text.find("\n", span.end) + 1 or len(text)
        if trailing := text[span.end : line_end].strip():
            span.comments.append(trailing)
        span.end = line_end
    return spans


def line_at(text: str, offset: int) -> int:
    """The 1-based line on which `offset` falls."""
    return text.count("\n", 0, offset) + 1


def syntax_fault(text: str, message: str) -> tuple[int, str]:
    """The line of one of `tomllib`'s errors, and its cause, naming a character there that editors hide or put in."""
    place = re.search(r" \(at (?:line (\d+), column (\d+)|end of document)\)$", message)
    reason = message[: place.start() if place else None]
    number = int(place[1]) if place and place[1] else line_at(text, len(text.rstrip()))
    line = text.split("\n")[number - 1].removesuffix("\r")
    character = line[int(place[2]) - 1 :][:1] if place and place[2] else ""
    if "\r" in line:
        reason = "its lines end in a carriage return alone, and must end in LF or CRLF"
    elif line.lstrip().startswith("```"):
        reason = "it has a Markdown fence"
    elif character and not (character.isascii() and character.isprintable()):
        reason += f", at the character U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return number, f"not valid TOML: {reason}. Correct it, or restore the file."


def spell(value: object) -> str:
    """Write a string, number, boolean, sequence or mapping as a TOML value that reads back exactly."""
    if isinstance(value, str):
        return _block(value) if "\n" in value else _line(value)
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        if any(isinstance(item, Mapping) for item in value):
            return "[\n" + "".join(f"    {spell(item)},\n" for item in value) + "]"
        return "[" + ", ".join(map(_inline, value)) + "]"
    return str(value).lower()


def _inline(value: object) -> str:
    return _line(value) if isinstance(value, str) else spell(value)


def _line(text: str) -> str:
    plain = "'" not in text and "\n" not in text and not _NEEDS_ESCAPE.search(text)
    if plain and ('"' in text or "\\" in text):
        return f"'{text}'"
    if '"' in text and "\n" not in text and _is_literal(text):
        return f"'''{text}'''"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _block(text: str) -> str:
    if _is_literal(text) and not MERGE_MARKER.search(text):
        return f"'''\n{text}'''"
    escaped = text.replace("\\", "\\\\")
    escaped = re.sub(r'"(?=""|"?\Z)', r'\\"', escaped)
    escaped = _NEEDS_ESCAPE.sub(lambda found: _escape(found[0]), escaped)
    # A line of the text that looks like a merge marker must not be taken for one.
    escaped = MERGE_MARKER.sub(lambda found: _escape(found[0][0]) + found[0][1:], escaped)
    return f'"""\n{escaped}"""'


def _is_literal(text: str) -> bool:
    return "'''" not in text and not text.endswith("'") and not _NEEDS_ESCAPE.search(text)


def _escape(character: str) -> str:
    return f"\\u{ord(character):04x}"
