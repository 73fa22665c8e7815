"""Tools that a published tool calls. `%%tool` and `@tool` are not published, so a statement makes each one again."""

from __future__ import annotations

from collections.abc import Callable

from notebook_tools.publishing.export.tool_code import Imports, construction
from notebook_tools.publishing.hidden import StoredValue, held_secrets, store_values
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.flow import NameVersion, Step
from notebook_tools.publishing.slicing.history import Statement, statements_of
from notebook_tools.publishing.slicing.slicer import Slicer
from notebook_tools.publishing.targets import Namer
from notebook_tools.store.entry import Entry
from notebook_tools.tools.tool import Tool


class InnerTools:
    """Writes, for one slice, the statements that turn functions back into tools.

    Attributes:
        imports: The imports that those statements need.
        hidden: How the tools' hidden arguments are stored.
        secrets: The secrets in those arguments.
    """

    def __init__(self, slicer: Callable[[], Slicer]) -> None:
        self.imports: list[str] = []
        self.hidden: list[StoredValue] = []
        self.secrets: list[str] = []
        self._slicer = slicer
        self._made: dict[Step, NameVersion] = {}

    def version_of(self, tool: Tool, definition: Step) -> NameVersion:
        """The version of a tool's name in which its function is a tool again, with the options that it has now."""
        if definition not in self._made:
            function = self._made[definition] = definition.outputs[tool.origin.attribute]  # in case of a cycle
            step = self._step(self._entry(tool, definition), function)
            self._made[definition] = step.outputs[function.name] = NameVersion(function.name, step, None, function.code)
        return self._made[definition]

    def _entry(self, tool: Tool, definition: Step) -> Entry:
        slicer, spec, name = self._slicer(), tool.definition.spec, tool.origin.attribute
        namer = Namer({}, self._slicer, slicer.root)
        hidden = store_values(tool, namer, slicer.root, is_stored=slicer.tool is not None)
        self.hidden += hidden
        self.secrets += held_secrets(tool)
        return Entry(
            tool.name,
            description=tool.description,
            action=spec.action,
            redact_fields=tuple(spec.redact_fields),
            timeout=spec.timeout,
            rate_limit=spec.rate_limit,
            concurrency=spec.concurrency,
            inject=tuple(each.injection for each in hidden),
            target=None if name == tool.name else name,
            init=namer.init(tool.origin, spec, name),
            source=definition.statement.text,
        )

    def _step(self, entry: Entry, function: NameVersion) -> Step:
        """The step that makes the tool, placed after its function and after everything that its options name."""
        slicer = self._slicer()
        ours = {name for name, held in slicer.live.items() if _is_ours(held)}
        imports = Imports("", slicer.live.keys() - ours)
        text = construction(entry, function.name, imports)
        self.imports += [each.text for each in statements_of("\n".join(imports.lines))]
        named = [entry.init, *(each.factory or (each.variable != each.name and each.variable) for each in entry.inject)]
        inputs = {name: slicer.flow.at(name) for name in (each.partition(".")[0] for each in named if each)}
        inputs[function.name] = function
        position = max(version.step.position for version in inputs.values() if version) + 0.7
        return Step(Statement.of(text), position, body_of("pass"), inputs, runs=[body_of("pass")])


def _is_ours(value: object) -> bool:
    is_named = objects.is_code(value) and not objects.is_tool(value)
    return is_named and str(getattr(value, "__module__", "")).startswith("notebook_tools.")
