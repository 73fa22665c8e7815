"""The static forms of a card and a gallery: for GitHub, nbconvert, terminals, and a notebook whose kernel is gone.

They use no style details and no script, since the places that show them strip both.
"""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from notebook_tools.core.plain_text import columns

Data = dict[str, Any]

MAX_ROWS = 30
_STATUS = {
    "changed": "changed since publishing",
    "superseded": "published, newer elsewhere",
    "unknown": "status unknown",
}
_SNAPSHOT = "<div><small><i>A snapshot from when this cell ran. Run it again for the live view.</i></small></div>"
_BEGIN = (
    "This project has no tools yet. Run %load_ext notebook_tools, then start a cell with %%tool and write a function."
)


def card_text(card: Data) -> str:
    """A card as plain text."""
    lines = [f"{card['name']}  [{_badges(card)}]", *filter(None, [card["description"]])]
    lines += (
        ["Model sees:", *_columns(_parameter_rows(card))] if _parameter_rows(card) else ["Model sees: no parameters"]
    )
    if card["injected"]:
        lines += ["Hidden:", *_columns(_hidden_rows(card))]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in _warnings(card))])


def card_html(card: Data) -> str:
    """A card as HTML."""
    parts = [f'<p style="white-space: pre-line">{escape(card["description"])}</p>']
    if offered := _parameter_rows(card):
        parts.append(_table(["Model sees", "Type", "Default", "Description"], offered))
    else:
        parts.append("<p>The model sees no parameters.</p>")
    if card["injected"]:
        parts.append(_table(["Hidden", "Value"], _hidden_rows(card)))
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in _warnings(card)]
    return _framed(card["name"], _badges(card), parts)


def gallery_text(gallery: Data) -> str:
    """The start of a gallery as plain text."""
    return "\n".join([f"Tools of {gallery['project']}", *_columns(_tool_rows(gallery)), *_notes(gallery)])


def gallery_html(gallery: Data) -> str:
    """The start of a gallery as HTML."""
    table = _table(["Tool", "Status", "Action", "Description"], _tool_rows(gallery))
    return _framed("Tools", gallery["project"], [table, *(f"<p>{escape(note)}</p>" for note in _notes(gallery))])


def _badges(card: Data) -> str:
    return ", ".join(filter(None, [_STATUS.get(card["status"], card["status"]), card["action"], *card["facts"]]))


def _parameter_rows(card: Data) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = []
    for name, given in card["schema"].get("properties", {}).items():
        member = given if isinstance(given, dict) else {}
        need = "required" if name in card["schema"].get("required", ()) else "optional"
        default = _json(member["default"]) if "default" in member else need
        rows.append((name, type_text(member), default, member.get("description", "")))
    return rows


def type_text(schema: Any) -> str:
    """The type that a JSON Schema describes, in a few words."""
    match schema:
        case {"enum": choices}:
            return " | ".join(map(_json, choices))
        case {"const": only}:
            return _json(only)
        case {"anyOf": options} | {"oneOf": options}:
            return " or ".join(map(type_text, options))
        case {"type": "array", "items": {**item}} if item:
            return f"list of {type_text(item)}"
        case {"$ref": str(name)} | {"format": str(name)} | {"type": str(name)}:
            return name.rpartition("/")[2]
        case {"type": [*names]}:
            return " or ".join(names)
    return "any"


def _hidden_rows(card: Data) -> list[Sequence[str]]:
    return [(argument["name"], argument["shown"]) for argument in card["injected"]]


def _warnings(card: Data) -> list[str]:
    blocking = [
        f"A model cannot give {parameter['name']}: {parameter['type']} has no JSON form. "
        f"Hide it, with --inject {parameter['name']} or updateNonLlmKwargs, to use this tool."
        for parameter in card["unoffered"]
        if parameter["required"]
    ]
    return [*blocking, *card["warnings"]]


def _tool_rows(gallery: Data) -> list[Sequence[str]]:
    return [(row["name"], row["status"], row["action"] or "", row["summary"]) for row in gallery["rows"][:MAX_ROWS]]


def _notes(gallery: Data) -> list[str]:
    rows, notes = gallery["rows"], list(gallery["problems"])
    if len(rows) > MAX_ROWS:
        notes.append(f"... and {len(rows) - MAX_ROWS:,} more.")
    if not notes and all(row["status"] == "stock" for row in rows):
        notes.append(_BEGIN)
    return notes


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _columns(rows: list[Sequence[str]]) -> list[str]:
    return [f"  {line}" for line in columns(rows, widest=30)]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{cell}</{tag}>' for cell in cells) + "</tr>"

    body = "".join(line("td", [f"<code>{escape(name)}</code>", *map(escape, rest)]) for name, *rest in rows)
    return f'<table style="margin: 6px 0"><thead>{line("th", head)}</thead><tbody>{body}</tbody></table>'


def _framed(title: str, aside: str, parts: Iterable[str]) -> str:
    style = "max-width: 896px; padding: 8px 12px; border: 1px solid rgba(128, 128, 128, 0.4); border-radius: 6px"
    style += "; overflow-wrap: anywhere"
    heading = f"<div><b>{escape(title)}</b> &nbsp; <small>{escape(aside)}</small></div>"
    # The classes keep MathJax from reading two dollar signs in a description as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{heading}{"".join(parts)}{_SNAPSHOT}</div>'
