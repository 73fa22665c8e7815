"""What a card says of a tool's action family: the one to declare, or that the code does more than it declares."""

import re

from notebook_tools.safety import review
from notebook_tools.store.drafts import ToolDetails
from notebook_tools.tools.families import surroundings
from notebook_tools.tools.tool import Tool


def action_review(details: ToolDetails, tool: Tool | None) -> tuple[list[str], str]:
    """The warnings, and the suggestion. A live tool is read with the imports and helpers of its other cells."""
    if not details.source:
        return [], ""
    imports, sources = surroundings(tool.origin.target) if tool else ([], {})
    helpers = {name: text for name, text in sources.items() if name and f"def {name}(" not in details.source}
    places = [f"line {details.first_line + index}" for index in range(len(details.source.splitlines()))]
    places = [*imports, *places, *(f"`{name}`" for name, text in helpers.items() for _ in text.splitlines())]
    code = [*imports, *(line for text in (details.source, *helpers.values()) for line in text.splitlines())]
    found = review("\n".join(code), details.action)

    def located(match: re.Match[str]) -> str:
        place = places[min(int(match[2]), len(places)) - 1]
        if place.startswith("line"):
            return f"on {place}" if match[1] else place.capitalize()
        return f"in {place}" if match[1] else f"In {place}"

    *warnings, reason = (
        re.sub(r"(on )?\b[Ll]ine (\d+)", located, text, count=1) for text in (*found.warnings, found.reason)
    )
    suggest = found.suggested and not details.action
    return warnings, f"No action family is declared. Suggested: `{found.suggested}`. {reason}" if suggest else ""
