"""Where a tool's code came from: what publishing and the card need to know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from notebook_tools.core.definition import Spec
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.injection import takes_no_arguments

if TYPE_CHECKING:
    from notebook_tools.store.entry import Entry


@dataclass(frozen=True, repr=False, eq=False)
class Origin:
    """How a tool was written.

    Attributes:
        target: The live function or bound method; for a subclass, the instance. None if only its runtime has it.
        attribute: The name that the function or method was defined under.
        source: The text of a `%%tool` cell (without its first line) or of `createFromPySrc`.
        namespace: The globals that this text ran in.
        owner: The class or object of a method.
        init: The function that `initFunction` stands for.
        input_schema: The schema that an executor was given, hidden arguments included.
        entry: What it was loaded from, if it is a published tool.
        line: The options of its `%%tool` cell.
    """

    style: Literal["source", "cell", "decorator", "subclass", "executor", "method"]
    target: Any
    attribute: str = ""
    source: str | None = None
    namespace: dict[str, Any] | None = None
    owner: Any = None
    init: Callable[[], Any] | None = None
    input_schema: dict[str, Any] | None = None
    entry: "Entry | None" = None
    line: str | None = None


def find_init(tool: str, spec: Spec, lookup: Callable[[str], Any]) -> Callable[[], Any] | None:
    """The function that `spec.initFunction` stands for. `lookup` gives what a name means beside the tool."""
    named = spec.initFunction
    if named is None:
        return None
    init: Any = lookup(named) if isinstance(named, str) else named
    if not callable(init):
        raise DefinitionError.of(tool, [f"initFunction {named!r} is not a function that is defined. Define it first."])
    if not takes_no_arguments(init):
        raise DefinitionError.of(tool, ["initFunction is called without arguments. Give its parameters defaults."])
    return init  # type: ignore[no-any-return]
