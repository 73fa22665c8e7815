"""Splitting a Google, NumPy or Sphinx docstring into the author's prose and its lists of parameters.

The lists are cut out of the text rather than the text rebuilt, so a hidden argument's entry cannot survive a
malformed line, and prose reaches the model as it was written. griffe and docstring-parser leave a list that
they do not recognise in the prose, hidden arguments and all: one with bullets, say, or without an indent.
"""

import re
from collections.abc import Collection
from inspect import cleandoc
from typing import NamedTuple

from notebook_tools.core.typed_secrets import mask_prose

_PARAMETERS = r"(?:keyword |other |optional |required )?(?:args|arguments|parameters|params)|inputs?"
_HEADING = re.compile(
    rf"[#* ]*(?:(?P<parameters>{_PARAMETERS})|(?P<returns>returns?|yields?)|raises)\**(?:\s*:\**\s*(?P<rest>.*))?", re.I
)
_FIELD = re.compile(
    r"[:@](?:(?P<parameter>param|parameter|arg|argument|key|keyword)|(?P<returns>returns?|yields?)|type|rtype|raises?)"
    r"(?=[\s:])(?P<rest>.*)"
)
_ENTRY = re.compile(
    r"(?:[-*] +)?(?P<names>[*`]*\w+[*`]*(?:, *[*`]*\w+[*`]*)*) *(?:\(.*?\)(?= *(?::|-|$)))? *(?::|-+ |$)(?P<rest>.*)"
)


class Docstring(NamedTuple):
    prose: str
    parameters: dict[str, str]
    returns: str


def parse_docstring(text: str | None, names: Collection[str] | None = None) -> Docstring:
    """Read a docstring. Its entries for parameters, results and exceptions are left out of the prose.

    `names` are the function's parameters, where they are known.
    """
    text = text and mask_prose(text)
    if not text or ("\n" not in text and not text.startswith((":", "@"))):
        return Docstring((text or "").strip(), {}, "")
    lines = list(map(str.rstrip, cleandoc(text).splitlines()))
    prose: list[str] = []
    parameters: dict[str, str] = {}
    returns: list[str] = []
    at = 0
    while at < len(lines):
        line, end = lines[at].lstrip(), at + 1
        if not line:
            prose += [""] if prose and prose[-1] else []
        elif line[0] in ":@" and (field := _FIELD.match(line)):
            end = _end_of_indent(lines, at)
            whole = _join([field["rest"], *lines[at + 1 : end]])
            if field["parameter"]:
                name, description = _split_field(whole, colon=line[0] == ":")
                parameters[name] = description
            elif field["returns"]:
                returns = [whole.lstrip(": ")]
        elif (heading := _HEADING.fullmatch(line)) and (section := _section(lines, at, heading)):
            body, end, numpy = section
            if heading["parameters"]:
                is_list = names is None or not heading["parameters"].lower().startswith("input")
                entries, other = _entries(body, numpy, names or (), is_list=is_list)
                parameters |= entries
                prose += [f"{heading['parameters']}:", *other, ""] if any(other) else []
            elif heading["returns"]:
                returns = body
        else:
            prose.append(lines[at])
        at = end
    return Docstring("\n".join(prose).strip(), parameters, _join(returns) if returns else "")


def _section(lines: list[str], at: int, heading: re.Match[str]) -> tuple[list[str], int, bool] | None:
    """The body of the section that starts here, its end, and whether it is in NumPy's style; None for mere prose."""
    rest = heading["rest"]
    if _is_underlined(lines, at):
        end = next((n for n in range(at + 2, len(lines)) if _is_underlined(lines, n)), len(lines))
        return lines[at + 2 : end], end, True
    if rest and (at == 0 or (heading["parameters"] and not _ENTRY.match(rest))):
        return None
    end = _end_of_indent(lines, at)
    if end == at + 1 and not rest:  # entries that are not indented run to the next gap or heading
        end += end < len(lines) and not lines[end]
        while end < len(lines) and lines[end] and not _HEADING.fullmatch(lines[end].lstrip()):
            end += 1
    below = lines[at + 1 : end]
    indent = min((len(line) - len(line.lstrip()) for line in below if line), default=0)
    return [*([" " * indent + rest] if rest else []), *below], end, False  # `rest` is the first entry


def _entries(
    body: list[str], numpy: bool, names: Collection[str], *, is_list: bool
) -> tuple[dict[str, str], list[str]]:
    """The entries of a section, and its lines of prose. In a list, any line of an entry's shape is one."""
    found: dict[str, str] = {}
    prose: list[str] = []
    at, is_after_entry = 0, False
    while at < len(body):
        line, end = body[at].lstrip(), _end_of_indent(body, at) if body[at] else at + 1
        first_word = re.match(r"\W*(\w*)", line)[1]  # type: ignore[index]
        entry = _ENTRY.match(line)
        if first_word in names or (entry and is_list):
            rest = entry["rest"] if entry else line.partition(first_word)[2].lstrip("*`= ")
            description = _join(body[at + 1 : end] if numpy and entry else [rest, *body[at + 1 : end]])
            found |= {name.strip("*` "): description for name in (entry["names"] if entry else first_word).split(",")}
            is_after_entry = True
        elif not line:
            is_after_entry = False
        elif is_after_entry and not entry:  # it goes on without an indent, and may be about a hidden argument
            last = next(reversed(found))
            found[last] = _join([found[last], *body[at:end]])
        else:
            prose += body[at:end]
        at = end
    return found, prose


def _split_field(text: str, *, colon: bool) -> tuple[str, str]:
    """`int litres: Size` in Sphinx's style, or `litres Size` in Javadoc's."""
    head, _, description = text.partition(":" if colon else " ")
    return head.rpartition(" ")[2].strip("*\\:"), description.strip()


def _is_underlined(lines: list[str], at: int) -> bool:
    return bool(lines[at]) and at + 1 < len(lines) and lines[at + 1].lstrip().startswith(("---", "==="))


def _end_of_indent(lines: list[str], at: int) -> int:
    """The end of the lines that are indented under line `at`."""
    depth, end = len(lines[at]) - len(lines[at].lstrip()), at + 1
    for number in range(at + 1, len(lines)):
        if line := lines[number]:
            if not line[: depth + 1].isspace():
                break
            end = number + 1
    return end


def _join(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())
