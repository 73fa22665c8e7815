"""A step's side effects: whether it writes or sends, reads from outside, reads the clock, or draws random numbers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from notebook_tools.publishing.slicing.code import DRAWS, Body
from notebook_tools.publishing.slicing.flow import GENERATORS, Step, seeds
from notebook_tools.publishing.syntax import access_path, argument, called_name, dotted, text_of, words

CLIENTS = words("""
    aiohttp anthropic asyncpg azure boto3 botocore cassandra clickhouse_connect cohere databricks elasticsearch ftplib
    google httpx imaplib kafka MySQLdb mysql neo4j openai oracledb paramiko pika pinecone psycopg psycopg2 pymongo
    pymysql pyodbc redis requests slack_sdk smtplib snowflake socket stripe twilio urllib3
""")
"""Libraries that talk to a server. Their calls count as sending, unless known to read or to set up a client."""

READER = re.compile(
    r"""read(_\w+|lines?)? | scan_\w+ | load(_\w+|txt)? | open(_\w+)? | from_(pretrained|disk|file) | fetch\w* | urlopen
      | genfromtxt | fromfile | fromregex | imread | i?glob | rglob | listdir | iterdir | walk | scandir | exists | stat
      | is_?(file|dir) | getsize | getmtime | ExcelFile | ZipFile | memmap | readString""",
    re.VERBOSE,
).fullmatch
SQL_RUNNERS = words("""
    exec_driver_sql execute executemany executescript query read_database read_sql read_sql_query scalar scalars sql
""")
_CLIENT_READ = re.compile(r"(get|head|options|list|describe|find|count|select|search|retrieve|[hms]get)(_\w+|all)?")
_CLIENT_SETUP = re.compile(
    r"[A-Z]\w*|client|resource|session|connect|cursor|mount|close|json|update|setdefault|raise_for_status|from_\w+"
    r"|iter_\w+|items|keys|values|pop|decode|split\w*|strip|fetch\w*|text"
)
_WRITERS = words("""
    chdir chmod dump imsave imwrite makedirs mkdir rmdir rmtree save save_model save_pretrained savefig savetxt savez
    savez_compressed symlink_to tofile touch unlink urlretrieve writeString publish unpublish input getpass
    get_ipython exit quit
""")
_WRITE_TO_A_PLACE = re.compile(
    r"to_(csv|excel|feather|file|hdf|html|json|netcdf|orc|parquet|pickle|stata|xml)|(write|sink)_(?!database)\w+"
).fullmatch
_ACTING = re.compile(
    r"""subprocess\..* | shutil\.(?!which|get_|disk_).* | webbrowser\..* | atexit\..* | tempfile\.(?!gettemp).*
      | os\.(system|popen|remove\w*|rename\w*|replace|link|symlink|kill\w*|exec\w*|spawn\w*|write|utime)
      | logging\..*FileHandler | shelve\.open | matplotlib\.pyplot\.show | nltk\.download""",
    re.VERBOSE,
).fullmatch
_READING_SQL = re.compile(
    r"(?is)(\s|\(|--[^\n]*\n)*(select|with|from|values|show|describe|explain|summarize|pragma|set)\b"
)
_CHANGING_SQL = re.compile(r"(?i)\b(insert|update|delete|merge|drop|alter|create|truncate|into|nextval|call)\b(?!\()")
_LEAVES_MEMORY = re.compile(r"(?is)\b(copy\b.*\bto\b|attach\b|export\s+database|vacuum\s+into|install\b)")
_ON_THE_DEFAULT_DATABASE = ("duckdb.sql", "duckdb.execute", "duckdb.query")
CLOCK = words("now utcnow today")
_CLOCK_BY_DEFAULT = words("localtime gmtime ctime asctime")
_TIMESTAMPS = ("time.time", "time.time_ns")
_VARYING = (*_TIMESTAMPS, "time.perf_counter", "time.monotonic", "os.getpid", "os.getcwd")
_ALWAYS_RANDOM = re.compile(r"secrets\.(token_\w+|choice|rand\w+)|uuid\.uuid[147]|os\.urandom").fullmatch
_TAKES_A_SEED = words("default_rng Random RandomState SeedSequence Generator")
_SHOWS = words("print debug info warning error log")
_LOOKS_UP_NAMES = words("globals exec")


@dataclass
class Effects:
    """The side effects of a step's code.

    Attributes:
        bodies: The code to look at: usually the step's own, and then the author's functions that it calls.
        live: The live values of the names that have not been assigned again since the step.
        within: The effects of the functions that it calls in the project's modules.
    """

    step: Step
    bodies: list[Body]
    live: Mapping[str, Any]
    within: Sequence[Effects] = ()

    def _calls(self) -> Iterator[ast.Call]:
        """The calls in the code, except calls of the author's own functions."""
        own = {body.name for body in self.bodies[1:] if body.name}
        return (call for body in self.bodies for call in body.calls if called_name(call) not in own)

    @cached_property
    def acts(self) -> str:
        """The first call that may change something outside the process, or empty."""
        for call in self._calls():
            if self._acts(call):
                return "a magic or a shell line" if called_name(call) == "get_ipython" else f"{called_name(call)}()"
        return next((each.acts for each in self.within if each.acts), "")

    def _acts(self, call: ast.Call) -> bool:
        name, path = called_name(call), self.step.qualified(call.func)
        if name == "open" or name.endswith("File"):
            mode = argument(call, 1 if path or isinstance(call.func, ast.Name) else 0, "mode")
            return re.fullmatch(r"[rbtU]*[wax+][\w+:]{0,4}", text_of(mode) or "") is not None
        if name in SQL_RUNNERS and (sql := self._sql(call)) is not None:
            return bool(_LEAVES_MEMORY.search(sql)) or not (is_reading_sql(sql) or self._is_in_memory)
        if name in ("to_sql", "write_database", "create_all", "drop_all", "commit", "backup"):
            return not self._is_in_memory
        if name in ("urlopen", "Request"):
            return argument(call, 1, "data", "method") is not None
        if self._is_client(call):
            is_get = name == "request" and (text_of(argument(call, 0, "method")) or "").upper() == "GET"
            return not (is_get or _CLIENT_READ.fullmatch(name) or _CLIENT_SETUP.fullmatch(name))
        if name in ("post", "patch", "sendmail", "sendall") or (name == "basicConfig" and "file" in ast.unparse(call)):
            return True
        if _WRITE_TO_A_PLACE(name):
            return argument(call, 0, "path", "path_or_buf", "buf", "file", "excel_writer", "data") is not None
        return bool(_ACTING(path)) or (name in _WRITERS and not (name == "dump" and len(call.args) < 2))

    def _is_client(self, call: ast.Call) -> bool:
        root = access_path(call.func)[:1]
        module = self.step.qualified(call.func) or (type(self.live.get(root[0])).__module__ if root else "")
        return module.partition(".")[0] in CLIENTS

    def _sql(self, call: ast.Call) -> str | None:
        """The SQL that a call runs, as far as it is known. None if it is not SQL, as for `DataFrame.query`."""
        given = argument(call, 0, "sql", "query", "statement")
        parts = [
            self.live.get(node.id) if isinstance(node, ast.Name) else text_of(node)
            for node in (ast.walk(given) if given else ())
        ]
        texts = [part for part in parts if isinstance(part, str)]
        if given and access_path(given)[:1] == ["select"]:
            return "select"
        if called_name(call).startswith("read_") and not texts:
            return "select"
        if called_name(call) in ("query", "scalar", "scalars") and not re.match(r"\s*[a-zA-Z]+\s+\w", "".join(texts)):
            return None
        is_table = called_name(call) == "query" and not (self._databases or self._is_client(call))
        return None if is_table else " ".join(texts)

    @property
    def sql(self) -> list[str]:
        """The SQL statements that the step runs, as far as their text is known."""
        texts = (self._sql(call) for call in self._calls() if called_name(call) in SQL_RUNNERS)
        return [text for text in texts if text is not None]

    @property
    def uses_default_database(self) -> bool:
        """Whether the step uses the in-memory database that DuckDB keeps for the whole process."""
        return any(self.step.qualified(call.func) in _ON_THE_DEFAULT_DATABASE for call in self._calls())

    @cached_property
    def _databases(self) -> list[bool]:
        """For each database that the step or its ancestors open, whether it is in memory."""
        found = []
        calls = [(self.step, call) for body in self.bodies for call in body.calls]
        calls += [(step, call) for step in self.step.ancestors()[1:] for call in step.calls()]
        for step, call in calls:
            path = step.qualified(call.func)
            if called_name(call) in ("connect", "create_engine") and (path or call.args):
                place = argument(call, 0, "database", "url")
                text = self.live.get(place.id) if isinstance(place, ast.Name) else text_of(place)
                is_default = place is None and path.startswith("duckdb")
                found.append(is_default or (isinstance(text, str) and is_in_memory(text)))
            elif path in _ON_THE_DEFAULT_DATABASE:
                found.append(True)
        return found

    @property
    def _is_in_memory(self) -> bool:
        return bool(self._databases) and all(self._databases)

    @cached_property
    def reads(self) -> str:
        """What it reads from outside the process: `a file`, `a database` or `the network`; else empty."""
        for call in self._calls():
            name = called_name(call)
            is_url = any("://" in (text_of(node) or "") for part in call.args for node in ast.walk(part))
            if name == "urlopen" or (self._is_client(call) and _CLIENT_READ.fullmatch(name)):
                return "the network"
            if name in SQL_RUNNERS and self._sql(call) is not None:
                if re.search(r"\.\w+'|read_\w+\(", self._sql(call) or ""):
                    return "a file"
                if not self._is_in_memory:
                    return "a database"
            elif (
                READER(name)
                and name != "load_dotenv"
                and not name.startswith("fetch")
                and not self._loads_bundled_dataset(call)
            ):
                return "the network" if is_url else "a file"
        return next((each.reads for each in self.within if each.reads), "")

    def _loads_bundled_dataset(self, call: ast.Call) -> bool:
        return self.step.qualified(call.func).startswith("sklearn.datasets.load_")

    @cached_property
    def clock(self) -> bool:
        """Whether the current time may end up in what the step makes. A time that is only printed does not."""
        shown = {node for call in self._calls() if called_name(call) in _SHOWS for node in ast.walk(call)}
        results = [node for body in self.bodies for node in body.nodes if isinstance(node, ast.Return)]
        results += [self.step.body.node] if isinstance(self.step.body.node, ast.Assign) else []  # type: ignore[list-item]
        kept = {node for result in results for node in ast.walk(result)}
        for call in (call for call in self._calls() if call not in shown):
            path = self.step.qualified(call.func)
            is_now = text_of(argument(call, 0)) in ("now", "today") and path.startswith(("pandas.", "numpy."))
            is_stamp = path == "time.strftime" and len(call.args) == 1
            is_clock = called_name(call) in CLOCK or (called_name(call) in _CLOCK_BY_DEFAULT and not call.args)
            if is_clock or is_now or is_stamp or (path in _TIMESTAMPS and call in kept):
                return True
        return any(each.clock for each in self.within)

    @cached_property
    def chance(self) -> bool:
        """Whether the step draws unseeded random numbers, or iterates a set, whose order differs in each process."""
        for call in self._calls():
            name, path = called_name(call), self.step.qualified(call.func)
            module = path.rpartition(".")[0]
            if module in GENERATORS and name in DRAWS and not self._is_seeded(f"<{module}>"):
                return True
            if _ALWAYS_RANDOM(path) or (path and name in _TAKES_A_SEED and not call.args and not call.keywords):
                return True
            if name in ("list", "tuple", "enumerate", "join", "array") and _is_set(argument(call, 0)):
                return True
        loops = (node for body in self.bodies for node in body.nodes if isinstance(node, ast.For | ast.comprehension))
        return any(_is_set(loop.iter) for loop in loops)

    def _is_seeded(self, generator: str) -> bool:
        version = self.step.inputs.get(generator)
        return seeds(self.step) or (version is not None and seeds(version.binding.step))

    @property
    def varies(self) -> bool:
        """Whether running it twice may give two answers, though nothing that it reads has changed."""
        paths = (self.step.qualified(call.func) for call in self._calls())
        is_own = self.clock or self.chance or any(path in _VARYING for path in paths)
        return is_own or any(each.varies for each in self.within)

    @property
    def looks_up_names(self) -> bool:
        """Whether the code may use any global at all, through `globals()`, `exec` or `eval`."""
        for call in (call for body in self.bodies for call in body.calls if isinstance(call.func, ast.Name)):
            is_open_eval = called_name(call) == "eval" and len(call.args) == 1 and text_of(call.args[0]) is None
            if is_open_eval or (called_name(call) in _LOOKS_UP_NAMES and len(call.args) < 2):
                return True
        return False


def is_reading_sql(sql: str) -> bool:
    """Whether an SQL statement is known to change nothing."""
    return bool(_READING_SQL.match(sql)) and not _CHANGING_SQL.search(re.sub(r"'[^']*'", "", sql))


def is_in_memory(database: str) -> bool:
    """Whether the name or URL of a database puts it inside the process."""
    return ":memory:" in database or "mode=memory" in database or database == "" or database.endswith("://")


def _is_set(node: ast.AST | None) -> bool:
    return isinstance(node, ast.SetComp) or (isinstance(node, ast.Call) and dotted(node.func) == ["set"])
