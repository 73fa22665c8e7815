"""The data flow of a history: which statement gave each name the value that it had at each point.

State of the whole process is tracked too, under the pseudo-names that the package's docstring lists.
"""

from __future__ import annotations

import ast
import copy
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from notebook_tools.publishing.outside_names import variable_uses
from notebook_tools.publishing.slicing.code import DRAWS, Body, body_of
from notebook_tools.publishing.slicing.history import Statement
from notebook_tools.publishing.syntax import access_path, argument, called_name, dotted, imported_name, text_of, words

END = float("inf")  # the position after every step
PROCESS = "<process>"
ANY_VARIABLE = "$*"
GENERATORS = ("random", "numpy.random", "torch")
DATA_LIBRARIES = words("duckdb joblib matplotlib notebook_tools numpy pandas polars pyarrow pydantic scipy sklearn")
"""Libraries whose answers do not depend on environment variables that they read for themselves."""

_SETTING = re.compile(r"set(?!diff|xor|attr)|register|enable|disable|config|use$|declare|field_size_limit").match
_FOR_THE_PROCESS = ("time.tzset", "locale.setlocale", "sys.setrecursionlimit", "sys.set_int_max_str_digits")
_CALL_THEIR_ARGUMENT = words("""
    agg aggregate apply applymap filter map map_batches map_elements max min pipe reduce run sort sorted starmap submit
    transform delayed progress_apply
""")
_MAY_DRAW = words("fit fit_transform fit_predict sample shuffle rvs resample train_test_split")
_TOOL_CALL_METHODS = words("call acall invoke ainvoke")


@dataclass(eq=False)
class NameVersion:
    """The value of a name as one step left it.

    Attributes:
        earlier: The version that the step changed; None if the step replaced it.
        code: The author's functions that the value may hold.
        module: What it was imported as, such as `numpy.linalg`.
        is_guess: The step is only suspected of changing it, in a wide slice.
    """

    name: str
    step: Step
    earlier: NameVersion | None
    code: frozenset[Body] = frozenset()
    module: str | None = None
    is_guess: bool = False
    binding: NameVersion = field(init=False)
    """The version that last replaced the name."""

    def __post_init__(self) -> None:
        self.binding = self.earlier.binding if self.earlier else self

    def chain(self) -> Iterator[NameVersion]:
        """This version and the earlier ones back to its `binding`, latest first."""
        version: NameVersion | None = self
        while version:
            yield version
            version = version.earlier


@dataclass(eq=False)
class Step:
    """A statement at its position in a history.

    Attributes:
        position: Its index in the history. A generated step has a fraction, to stand between two others.
        inputs: The version of each name that it reads, also through the functions that it calls.
        outputs: The new version of each name that it binds or changes.
        runs: Its own code, and the author's functions that it calls.
    """

    statement: Statement
    position: float
    body: Body
    inputs: dict[str, NameVersion | None] = field(default_factory=dict)
    outputs: dict[str, NameVersion] = field(default_factory=dict)
    runs: list[Body] = field(default_factory=list)

    def qualified(self, node: ast.AST) -> str:
        """The full dotted name of an expression that starts from an import, such as `numpy.random.seed`; else empty."""
        name, *rest = access_path(node) or [""]
        version = self.inputs.get(name)
        return ".".join([version.module, *rest]) if version and version.module else ""

    def ancestors(self) -> list[Step]:
        """This step, and then every step that it depends on, directly or not."""
        steps = {self: None}
        pending = [self]
        for step in pending:  # grows
            versions = (each for version in step.inputs.values() if version for each in version.chain())
            pending += [each for each in dict.fromkeys(version.step for version in versions) if each not in steps]
            steps.update(dict.fromkeys(pending[len(steps) :]))
        return pending

    def calls(self) -> Iterator[ast.Call]:
        """Every call in the statement, and in the author's functions that it calls."""
        return (call for body in self.runs for call in body.calls)


Guess = Callable[[Step, set[str]], tuple[set[str], set[str]]]
"""Takes a step and the names that its text changes. Returns the names it likely changes, and others that it may."""


class Flow:
    """The steps of a history, and the versions of each name.

    `tools` are the variables that hold tools. Calls of them are the author's trials, whose changes are not counted.
    """

    def __init__(self, statements: Iterable[Statement], guess: Guess, tools: Collection[str] = ()) -> None:
        self.steps: list[Step] = []
        self._versions: dict[str, list[NameVersion]] = defaultdict(list)
        self._environment_names: set[str] = set()
        self._guess, self._tools = guess, tools
        for statement in statements:
            self.steps.append(step := self.aside(statement, len(self.steps)))
            if not statement.ran:
                continue
            for name, version in step.outputs.items():
                self._versions[name].append(version)
                if name[0] == "$":
                    self._environment_names.add(name)

    def step_of(self, statement: Statement) -> Step:
        """The step of one of the history's statements."""
        return next(step for step in reversed(self.steps) if step.statement is statement)

    def branch(self) -> Flow:
        """A copy, to which `insert` can add without changing this one."""
        other = copy.copy(self)
        other._versions = dict(self._versions)
        return other

    def insert(self, text: str, position: float) -> Step:
        """Add a generated statement as the last version of the names it binds. Other steps keep their inputs."""
        step = self.aside(Statement.of(text), position)
        for name in step.body.binds & step.outputs.keys():
            earlier = [each for each in self._versions.get(name, []) if each.step.position < position]
            self._versions[name] = [*earlier, step.outputs[name]]
        return step

    def at(self, name: str, position: float = END) -> NameVersion | None:
        """A name's version just before a position; by default its last."""
        versions = self._versions.get(name, [])
        count = bisect_left(versions, position, key=lambda version: version.step.position)
        return versions[count - 1] if count else None

    def aside(self, statement: Statement, position: float) -> Step:
        """Make the step that a statement would be at this position, without adding it to the flow."""
        step = Step(statement, position, body_of(statement.text))
        step.runs = self._called_by(step)
        given = (
            {body for name in step.body.reads for body in self._functions_in(name, position)} if step.body.calls else ()
        )
        self.read(step, step.body.reads, [*step.runs[1:], *given])
        self._set_outputs(step)
        return step

    def read(self, step: Step, names: Iterable[str], functions: Iterable[Body]) -> None:
        """Add to a step's inputs: `names`, the globals that `functions` read, and the process state that they use."""
        pending, seen = [*names], set[Body]()
        bodies = list(functions)
        while pending or bodies:
            if bodies and (body := bodies.pop()) not in seen:
                seen.add(body)
                pending += body.reads
                bodies += [inner for name in body.reads for inner in self._functions_in(name, step.position)]
            elif pending and (name := pending.pop()) not in step.inputs:
                version = step.inputs[name] = self.at(name, step.position)
                pending += _settings_of(version.module) if version and version.module else []
        for body in {*step.runs, *(inner for each in seen for inner in each.with_inner())}:
            names = [name for name, is_set, _ in variables_in(body) if not is_set]
            names += [name for call in body.calls if (name := _generator_of(step, call))]
            step.inputs.update({name: self.at(name, step.position) for name in names})
        if any(name[0] == "$" for name in step.inputs):
            names = [*(self._environment_names if ANY_VARIABLE in step.inputs else ()), ANY_VARIABLE]
            step.inputs.update({name: version for name in names if (version := self.at(name, step.position))})

    def _functions_in(self, name: str, position: float) -> frozenset[Body]:
        return version.code if (version := self.at(name, position)) else frozenset()

    def _called_by(self, step: Step) -> list[Body]:
        """A step's own body, and then the author's functions that it calls, directly or not."""
        runs = [step.body]
        held = {body for name in step.body.reads for body in self._functions_in(name, step.position)}
        for body in runs:  # grows
            held |= {each for name in body.reads for each in self._functions_in(name, step.position)}
            for call in body.calls:
                runs += [each for each in self.callees(call, body, step.position, held) if each not in runs]
            for node in body.nodes:
                bases = [dotted(base)[:1] for base in node.bases] if isinstance(node, ast.ClassDef) else []
                hooks = (each for base in bases if base for each in self._functions_in(base[0], step.position))
                runs += [each for each in hooks if each.name == "__init_subclass__" and each not in runs]
        return runs

    def callees(self, call: ast.Call, within: Body, position: float, held: Iterable[Body] = ()) -> list[Body]:
        """The author's functions that a call may run. A method of a local object is looked for in `held`."""

        def code(node: ast.AST) -> Iterable[Body]:
            root, *rest = access_path(node) or [""]
            if isinstance(node, ast.Lambda) or root in within.local:
                own = [each for each in within.inner if each.node is node or (each.name and each.name == root)]
                return own or (held if rest else ())
            return self._functions_in(root, position)

        name, is_method = called_name(call), isinstance(call.func, ast.Attribute)
        if is_method and name not in _TOOL_CALL_METHODS:
            found = [each for each in code(call.func) if each.is_method and each.name == name]
        else:
            made = ("__init__", "__post_init__", "__new__", "__call__")
            found = [each for each in code(call.func) if not each.is_method or each.name in made]
        if name in _CALL_THEIR_ARGUMENT:
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            found += [
                each
                for part in given
                if isinstance(part, ast.Name | ast.Lambda)
                for each in code(part)
                if not each.is_method
            ]
        return found

    def changed_by(self, step: Step, bodies: Iterable[Body]) -> set[str]:
        """The globals and pseudo-names that `bodies` change, with their names resolved as at `step`."""
        changed = set[str]()
        for body in bodies:
            paths = [*body.changes, *self._changed_arguments(body, step.position)]
            for name, *rest in (path for path in paths if path[0] not in body.local):
                version = step.inputs.get(name)
                changed |= {_library_changed(version.module, rest) if version and version.module else name}
            changed |= {name for name, is_set, _ in variables_in(body) if is_set}
            changed |= {_setting_made(step, call) or _generator_of(step, call) for call in body.calls}
            changed |= body.binds if body is not step.body else set()
        return changed - {""}

    def _changed_arguments(self, body: Body, position: float) -> Iterator[list[str]]:
        """The arguments, `self` included, that `body` passes to a function of the author's that changes them."""
        for call in body.calls:
            for callee in self.callees(call, body, position):
                names = callee.parameters[callee.is_method :]
                given = [*zip(names, call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
                if callee.is_method and callee.parameters and callee.name == called_name(call):
                    given.append((callee.parameters[0], call.func))
                changed = (part for name, part in given if name and callee.changes_parameter(name))
                yield from filter(None, map(access_path, changed))

    def _set_outputs(self, step: Step) -> None:
        """Fill in `step.outputs`, with a new version of each name that the step binds or changes."""
        body = step.body
        called = {name for call in body.calls for name in access_path(call.func)[:1]}
        is_trial = any(name in self._tools for name in called) and len(step.runs) > 1
        runs = [body] if is_trial else step.runs
        changed, guessed = self._guess(step, self.changed_by(step, runs))
        direct = [each for call in body.bare_calls for each in self.callees(call, body, step.position)]
        replaced = body.replaces | {
            name for each in direct if each in runs and body.replaces == body.binds for name in each.replaces
        }
        replaced |= {name for name, is_set, is_whole in variables_in(body) if is_set and is_whole}
        replaced |= {_generator_of(step, call) for call in step.calls() if called_name(call).endswith("seed")}
        for name in (name for name in changed | guessed if is_shared_generator(name) and name not in replaced):
            step.inputs.setdefault(name, self.at(name, step.position))
        code, module = self._functions_held_after(step), _imported_by(body.node)
        for name in body.binds | changed | guessed:
            earlier = self.at(name, step.position)
            is_part = module and isinstance(body.node, ast.Import) and body.node.names[0].name != module
            if module and earlier and any(each.step.statement.text == step.statement.text for each in earlier.chain()):
                continue  # importing again changes nothing
            if name in replaced and not (is_part and earlier and earlier.module == module):
                step.outputs[name] = NameVersion(name, step, None, code, module)
            elif earlier or name in body.binds or not name.isidentifier() or any(name in each.binds for each in runs):
                kept = (code | earlier.code, earlier.module) if earlier else (code, None)
                step.outputs[name] = NameVersion(name, step, earlier, *kept, name not in body.binds | changed)

    def _functions_held_after(self, step: Step) -> frozenset[Body]:
        """The author's functions that a step's results may hold: any that it defines, reads or gets from a call."""
        called = step.runs[1:]
        code = {*step.body.inner, *(inner for body in called for inner in body.inner)}
        if not isinstance(step.body.node, ast.FunctionDef | ast.AsyncFunctionDef):
            given = (each for name in step.body.reads for each in self._functions_in(name, step.position))
            code |= {each for each in given if each.is_method or each not in called}
            reached = (
                each for body in called for name in body.reads for each in self._functions_in(name, step.position)
            )
            code |= {each for each in reached if each.is_method}
        return frozenset(code)


def is_shared_generator(name: str) -> bool:
    """Whether a name is the pseudo-name of a global random generator, such as `<random>`."""
    return name[0] == "<" and name[1:-1] in GENERATORS


def seeds(step: Step) -> bool:
    """Whether a step seeds a global random generator."""
    calls = (call for call in step.calls() if called_name(call).endswith("seed") and (call.args or call.keywords))
    return any(_generator_of(step, call) for call in calls)


def variables_read(steps: Iterable[Step]) -> set[str]:
    """The names of the environment variables that these steps read."""
    return {name[1:] for step in steps for name in step.inputs if name[0] == "$" and name != ANY_VARIABLE}


def may_draw(step: Step) -> bool:
    """Whether a step makes an unseeded call, such as `fit()`, that may draw from a global random generator."""
    unseeded = (call for call in step.calls() if argument(call, None, "random_state", "seed") is None)
    return any(called_name(call) in _MAY_DRAW or called_name(call).startswith("make_") for call in unseeded)


def variables_in(body: Body) -> Iterator[tuple[str, bool, bool]]:
    """Each use of an environment variable in the code, as (`$NAME`, is it set, is its old value replaced)."""
    for use in variable_uses(body.nodes):
        yield f"${use.name}" if use.name else ANY_VARIABLE, use.is_set, use.is_replaced


def _imported_by(node: ast.AST) -> str | None:
    match node:
        case ast.Import([alias]):
            return alias.name if alias.asname else imported_name(alias)
        case ast.ImportFrom(module, [alias]):
            return f"{module}.{alias.name}"
    return None


def library_of(module: str) -> str:
    """The pseudo-name for the settings of a module's library, such as `<pandas settings>`."""
    top = module.partition(".")[0]
    return f"<{'.'.join(module.split('.')[:2]) if top == 'notebook_tools' else top} settings>"


def _settings_of(module: str) -> list[str]:
    """The pseudo-names that using a module reads: its library's settings, and perhaps any environment variable."""
    top = module.partition(".")[0]
    return [library_of(module), *([] if top in sys.stdlib_module_names or top in DATA_LIBRARIES else [ANY_VARIABLE])]


def _library_changed(module: str, attributes: list[str]) -> str:
    """The pseudo-name that an apparent change to a module's attribute changes; else empty.

    `np.append(...)` changes nothing, and `os.environ` and `sys.path` are handled elsewhere.
    """
    path = [*module.split("."), *attributes]
    is_call = len(path) == 2 and path[1] in ("append", "insert", "put", "remove", "sort", "post", "send")
    is_apart = path[0] in ("os", "sys") or path[-1] in DRAWS or path[-1].startswith("fit")
    return "" if is_call or is_apart else library_of(module)


def _setting_made(step: Step, call: ast.Call) -> str:
    """The pseudo-name that a call such as `pd.set_option(...)` changes; else empty."""
    path = step.qualified(call.func)
    if path in _FOR_THE_PROCESS or (path.startswith("warnings.") and text_of(argument(call, 0, "action")) == "error"):
        return PROCESS
    is_setting = path and not path.startswith(("os.", "sys.", "logging.")) and _SETTING(path.rpartition(".")[2])
    is_own_call = isinstance(call.func, ast.Call) or dotted(call.func)  # not `pd.DataFrame(rows).set_index("id")`
    return library_of(path) if is_setting and is_own_call else ""


def _generator_of(step: Step, call: ast.Call) -> str:
    """The pseudo-name of the global generator that a call seeds or draws from; else empty."""
    module, _, name = step.qualified(call.func).rpartition(".")
    return f"<{module}>" if module in GENERATORS and (name in DRAWS or name.endswith("seed")) else ""
