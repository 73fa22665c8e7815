"""Walking back from a variable to the statements that made it."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing.databases import is_in_memory
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.choices import CHANCE, Choices, Obstacle
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import Flow, NameVersion, Step, is_shared_generator, may_draw, seeds
from notebook_tools.publishing.slicing.notebook import Notebook, effects_in_modules, is_history
from notebook_tools.publishing.slicing.paths import Paths
from notebook_tools.publishing.syntax import is_builtin


@dataclass
class Trace:
    """The result of a walk: the steps that it reached, in order, and the variables at which it stopped."""

    steps: list[Step]
    stops: set[str]


class Tracer:
    """Walks back through one notebook's flow, for one tool.

    Args:
        tool: None if the slice is for a worker and not for the registry. Values are then sent as they are now.
        make_tool: Takes a tool and the step of its `def`. Returns the version in which the function is a tool again.

    Attributes:
        live: The notebook's variables, and the names that `define` has added.
        init_step: The step that runs the tool's `initFunction`.
        as_written: The steps of a cell that only the tool's runtime can run. They are kept whatever they do.
    """

    def __init__(
        self,
        notebook: Notebook,
        flow: Flow,
        choices: Choices,
        root: Path,
        tool: object,
        make_tool: Callable[[Any, Step], NameVersion],
    ) -> None:
        self.notebook, self.flow, self.choices, self.root, self.tool = notebook, flow, choices, root, tool
        self.live: ChainMap[str, Any] = ChainMap({}, dict(notebook.live))
        self.paths = Paths(root, self.live)
        self.init_step: Step | None = None
        self.as_written: set[Step] = set()
        self._make_tool = make_tool
        self._definitions: dict[str, Step | None] = {}
        self._effects: dict[Step, Effects] = {}

    def define(self, name: str, text: str, position: float, value: object) -> str:
        """Add a variable for a live value, and return its name: `name`, with underscores added if that is taken.

        `text` is the expression that gives the value, or empty.
        """
        while name in self.live or self.flow.at(name) or is_builtin(name):
            name += "_"
        self.live[name] = value
        if text:
            self.flow.insert(f"{name} = {text}", position)
        return name

    def step_that_defined(self, function: Any) -> Step | None:
        """The step with a function's `def`, even if decorators have wrapped the function."""
        for code in objects.code_in(function, self.notebook.home):
            if type(code) is FunctionType and (statement := self.notebook.definition_of(code)):
                step = self.flow.step_of(statement)
                if function.__name__ in step.outputs:
                    return step
        return None

    def as_used(self, version: NameVersion | None, *, is_called: bool = True) -> NameVersion | None:
        """The version that published code should use in place of this one.

        They differ only for a decorated tool, which becomes its plain function unless code calls it as a tool.
        """
        if version is None or not objects.is_tool(held := self.live.get(version.name)):
            return version
        if version.name not in self._definitions:
            function = objects.function_of(held)
            has_that_name = function is not held and getattr(function, "__name__", "") == version.name
            self._definitions[version.name] = self.step_that_defined(function) if has_that_name else None
        step = self._definitions[version.name]
        if step is None or version.step.position < step.position:
            return version
        return self._make_tool(held, step) if is_called else step.outputs[version.name]

    def walk(self, starts: Iterable[NameVersion | Step | None], stop: Callable[[str], bool]) -> Trace:
        """Collect the steps that `starts` depend on, back to the last version of a name that `stop` accepts."""
        steps, stops, seen, pending = set[Step](), set[str](), set[object](), list(starts)
        while pending:
            item = pending.pop()
            if item is None or item in seen:
                continue
            seen.add(item)
            if isinstance(item, Step):
                steps.add(item)
                pending += (
                    given if name in item.outputs else self.as_used(given) for name, given in item.inputs.items()
                )
                stops.update(name for name in item.inputs if name in self.live and not self.flow.at(name))
            elif item is self.flow.at(item.name) and stop(item.name):
                stops.add(item.name)
            else:
                pending += [item.earlier, None if self._is_passed_over(item) else item.step]
        return Trace(sorted(steps, key=lambda step: step.position), stops)

    def whole_trace(self, name: str) -> list[Step]:
        """All the steps behind a variable, whatever forms are chosen."""
        return self.walk([self.as_used(self.flow.at(name), is_called=False)], lambda name: False).steps

    def _is_passed_over(self, version: NameVersion) -> bool:
        """Whether to leave out the step that made this version, while still keeping the versions before it."""
        name, step, value = version.name, version.step, self.live.get(version.name)
        if name[0] == "$" and secrets_in(name[1:], os.environ.get(name[1:], "")):
            return True  # whoever runs the tool sets it
        if is_shared_generator(name):
            return not seeds(version.binding.step) or self.obstacle(step) is not None
        if objects.is_tool(value) and version.earlier and step is not self.init_step:
            return value is self.tool or objects.function_of(value) is not value  # its entry has its options
        obstacle = self.obstacle(step)
        if obstacle is None or obstacle.kind == "chance":
            return False
        # A change made through a connection lasts outside, and need not be repeated. A login is in cookies, and must.
        is_outside = objects.is_handle(value) and not getattr(value, "cookies", None) and not is_in_memory(value)
        return version.is_guess or not name.isidentifier() or (version.earlier is not None and is_outside)

    def effects(self, step: Step) -> Effects:
        """A step's side effects, including those of the functions that it calls in the project's modules."""
        if step not in self._effects:
            versions = [*step.inputs.items(), *step.outputs.items()]
            live = {name: self.live[name] for name, version in versions if self._is_current(name, version)}
            self._effects[step] = Effects(step, step.runs, live, list(effects_in_modules(step, live)))
        return self._effects[step]

    def _is_current(self, name: str, version: NameVersion | None) -> bool:
        """Whether a name is live and has not been assigned again since this version."""
        last = self.flow.at(name)
        return name in self.live and (version and version.binding) is (last and last.binding)

    @cached_property
    def recomputed(self) -> set[Step]:
        """The steps behind the variables that are named in `recompute`."""
        steps = [
            version.step for name in self.choices.recompute if (last := self.flow.at(name)) for version in last.chain()
        ]
        return {each for step in steps for each in step.ancestors()}

    def obstacle(self, step: Step) -> Obstacle | None:
        """Why a step cannot be kept, if it cannot."""
        if step is self.init_step or step in self.as_written:
            return None
        effects, found = self.effects(step), self.choices.barred.get(step.statement.text)
        if effects.acts:
            return Obstacle("acts", f"calls {effects.acts}, which must not be repeated")
        if any(is_history(name) and step.inputs[name] is None for name in step.body.reads):
            return Obstacle("acts", "uses the output of an earlier cell")
        if self.tool is None or step in self.recomputed:
            return found if found and found.kind in ("acts", "fails") else None
        if effects.clock:
            return Obstacle("clock", "reads the clock")
        return found or (CHANCE if effects.chance or (may_draw(step) and not self.choices.is_checked) else None)

    def is_set_by_init(self, name: str) -> bool:
        """Whether the tool's `initFunction` is the last to set a variable."""
        version = self.flow.at(name)
        return version is not None and version.step is self.init_step

    def sources(self, steps: Iterable[Step]) -> set[Step | Path]:
        """Those of `steps` that read from outside the process, and the files that they name."""
        reads = [step for step in steps if self.effects(step).reads]
        return {*reads, *self.paths.files_in(call for step in reads for call in step.calls())}

    def files(self, steps: Iterable[Step]) -> set[Path]:
        """The files that these steps read, as far as their text tells."""
        return {each for each in self.sources(steps) if isinstance(each, Path)}
