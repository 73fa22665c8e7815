"""A module of the project, whose tool is stored by reference."""

from notebook_tools import tool


@tool(action="read")
def to_grams(kilos: float) -> float:
    """Convert kilograms to grams."""
    return kilos * 1000
