"""The messages between the kernel and the check's process."""

from __future__ import annotations

from dataclasses import dataclass, field

from notebook_tools.core.trials import Trial
from notebook_tools.publishing.fingerprint import Fingerprint, FingerprintContext
from notebook_tools.store.entry import Entry

SLOW = 3.0
"""The seconds that a statement may compute for, apart from reads and imports, and still be run at each load."""
TOO_LONG = "the call takes too long to repeat"


@dataclass
class Task:
    """One tool to check.

    Attributes:
        names: The globals to compare.
        after_set_up: Those of `names` that are compared only once the `initFunction` has run.
        timed: The statements that must not compute for long.
        may_connect: Whether its statements read from a database server, whose protocol the guard does not know.
        runs_set_up: Whether to run its `initFunction` and factories.
        trials: The author's calls to repeat. With none, `examples` are tried.
        watched: The last statement shared with other tools, and their globals that later statements must not change.
    """

    entry: Entry
    setting: FingerprintContext
    names: list[str] = field(default_factory=list)
    after_set_up: list[str] = field(default_factory=list)
    timed: set[str] = field(default_factory=set)
    may_connect: bool = False
    runs_set_up: bool = False
    trials: list[Trial] = field(default_factory=list)
    examples: list[dict[str, object]] = field(default_factory=list)
    watched: tuple[str, list[str]] = ("", [])


@dataclass
class CheckJob:
    """The input of the process. `variables` are secrets, which are sent this way so that no file has them."""

    root: str
    tasks: list[Task]
    saved: dict[str, bytes | str]
    variables: dict[str, str] = field(repr=False)


@dataclass
class Execution:
    """What happened when some code ran.

    Attributes:
        forbidden: What it tried that the check does not allow.
        error: The exception that it raised, as text.
        drew: Whether it drew from a shared random generator that nothing had seeded.
        computed: The seconds that it took, apart from reads and imports.
        files: The files that it opened.
    """

    forbidden: str = ""
    error: str = ""
    is_file_missing: bool = False
    wants_network: bool = False
    drew: bool = False
    computed: float = 0
    seconds: float = 0
    files: set[str] = field(default_factory=set)


@dataclass
class Answer:
    """One repeated call. `difference` has the notebook's answer and the new one, unless they are the same."""

    run: Execution
    difference: tuple[str, str] | None = None
    varies: bool = False


@dataclass
class Observation:
    """What the process saw of one tool.

    Attributes:
        entry: The entry with the schemas that its code gave; None if it did not load, and then `load` says why.
        statements: What happened in each statement, by its text.
        values: The fingerprint of each global that the task names.
        shared: The pairs of globals that hold an object in common.
        changed_by_calls: The globals that the repeated calls changed, with their digests afterwards.
        disturbed: The watched globals that changed.
        modules: The modules that loading pickles needed.
        variables: The environment variables that were read.
        locked: The database files that another process holds.
    """

    entry: Entry | None = None
    load: Execution = field(default_factory=Execution)
    statements: dict[str, Execution] = field(default_factory=dict)
    set_up: Execution | None = None
    values: dict[str, Fingerprint] = field(default_factory=dict)
    shared: set[tuple[str, str]] = field(default_factory=set)
    answers: list[Answer] = field(default_factory=list)
    changed_by_calls: dict[str, str] = field(default_factory=dict)
    disturbed: list[str] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    locked: set[str] = field(default_factory=set)


@dataclass
class Stopped:
    """The process ended early at `statement`. `status` is its exit status, or None if the statement was too slow."""

    statement: str
    status: int | None = None
