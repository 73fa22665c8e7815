"""Splitting a Google, NumPy or Sphinx docstring into the author's prose and its lists of parameters.

The lists are cut out of the text rather than the text rebuilt, so a hidden argument's entry cannot survive a
malformed line, and prose reaches the model as it was written.
"""

import re
from inspect import cleandoc
from typing import NamedTuple

from notebook_tools.core.secrets import mask_prose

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


def parse_docstring(text: str | None) -> Docstring:
    """Read a docstring. What it says of parameters, results and exceptions is left out of the prose."""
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
                parameters |= _entries(body, numpy)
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
    return [*([rest] if rest else []), *lines[at + 1 : end]], end, False


def _entries(body: list[str], numpy: bool) -> dict[str, str]:
    body = list(filter(None, body))
    found: dict[str, str] = {}
    at = 0
    while at < len(body):
        end = _end_of_indent(body, at)
        if entry := _ENTRY.match(body[at].lstrip()):
            description = _join(body[at + 1 : end] if numpy else [entry["rest"], *body[at + 1 : end]])
            for name in entry["names"].split(","):
                found[name.strip("*` ")] = description
        at = end
    return found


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
