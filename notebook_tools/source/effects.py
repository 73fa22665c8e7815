"""Which library calls bring in something from outside the notebook."""

from __future__ import annotations

import ast
import re
import sys

from notebook_tools.source.syntax import words

ENVIRONMENT = "the environment"
FILE = "a file"
NETWORK = "the network"
DATABASE = "a database"
CLOCK = "the clock"
CHANCE = "a random source"
INPUT = "what was typed in"
PROCESS = "another process"
DYNAMIC = "code that cannot be followed"


def _table(groups: dict[str, str]) -> dict[str, str]:
    return {name: effect for effect, names in groups.items() for name in names.split()}


# A name covers all that lies under it. The longest match counts, and "" means that there is no effect.
_BY_NAME = _table(
    {
        ENVIRONMENT: "os.environ os.environb os.getenv os.getenvb os.path.expandvars os.path.expanduser os.cpu_count "
        "os.getlogin pathlib.Path.home getpass.getuser platform socket.gethostname tempfile.gettempdir shutil.which "
        "sys.executable sys.platform sys.prefix pydantic_settings decouple environs",
        FILE: "builtins.open io.open io.FileIO codecs.open os.listdir os.scandir os.walk os.stat os.read os.open "
        "os.fdopen os.path.exists os.path.isfile os.path.isdir os.path.getsize os.path.getmtime os.path.getctime glob "
        "fileinput linecache shelve dbm mmap netrc tarfile zipfile tempfile gzip.open gzip.GzipFile bz2.open "
        "lzma.open configparser importlib.resources pkgutil.get_data dotenv keyring pandas.ExcelFile pandas.HDFStore "
        "numpy.memmap",
        "an agent": "notebook_tools.Agent",
        NETWORK: "urllib.request http.client socket ssl ftplib smtplib imaplib poplib xmlrpc asyncio.open_connection "
        "requests httpx aiohttp urllib3",
        DATABASE: "sqlite3 sqlalchemy duckdb psycopg psycopg2 pymongo redis",
        CLOCK: "time timeit",
        CHANCE: "random numpy.random",
        "the system's random source": "secrets uuid.uuid1 uuid.uuid4 os.urandom random.SystemRandom",
        INPUT: "builtins.input getpass.getpass sys.stdin sys.argv argparse.FileType ipywidgets",
        PROCESS: "subprocess os.system os.popen os.getpid builtins.get_ipython",
        DYNAMIC: "builtins.eval builtins.exec builtins.globals builtins.locals builtins.__import__ "
        "importlib.import_module",
        "": "tempfile.mkdtemp tempfile.TemporaryDirectory "
        "time.sleep time.strptime time.mktime requests.codes requests.exceptions httpx.codes",
    }
)
# Methods and functions that mean the same on whatever they are called.
_BY_ATTRIBUTE = _table(
    {
        FILE: "open read_text read_bytes readString iterdir glob rglob exists is_file is_dir stat loadtxt genfromtxt "
        "fromfile from_file parse_file from_pretrained FileSystemLoader",
        CLOCK: "now utcnow today",
        ENVIRONMENT: "expanduser",
    }
)
_READERS = re.compile(r"(read|scan|fetch|load|download)(_\w+)?|\w*(?<!safe_)load\w*(?<!loads)(?<!loader)")
# Libraries that compute from their arguments, except in the calls above. Of others we cannot tell.
_COMPUTING = words("""
    annotated_types attr attrs backoff cachetools dateutil jinja2 matplotlib more_itertools networkx notebook_tools
    numpy packaging pandas polars pydantic pydantic_core pytz regex scipy sklearn sympy tenacity toolz tqdm
    typing_extensions yaml
""")
_SEEDABLE = frozenset({"Random", "RandomState", "default_rng"})


def effect_of_name(name: str, call: ast.Call | None) -> str | None:
    """The effect of using a library's dotted name. `call` is the call, if it is being called."""
    parts = name.split(".")
    if call and (call.args or call.keywords) and parts[-1] in _SEEDABLE:
        return None
    if call and parts[0] == "time" and len(call.args) > (parts[-1] == "strftime"):  # formats a time that it is given
        return None
    for length in range(len(parts), 0, -1):
        if (known := _BY_NAME.get(".".join(parts[:length]))) is not None:
            return known or None
    if parts[0] in sys.stdlib_module_names:
        return None
    if parts[0] in _COMPUTING:
        return FILE if _READERS.fullmatch(parts[-1]) and parts[0] != "yaml" else None
    return f"{name}(), which may have read a file or the network" if call else None


def effect_of_method(name: str) -> str | None:
    """The effect of a method that is handed on to be called, as in `default_factory=datetime.now`."""
    return CLOCK if _BY_ATTRIBUTE.get(name) == CLOCK else None


def effect_of_call(call: ast.Call) -> str | None:
    """The effect that a call has by its last name and its arguments alone."""
    name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    first = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
    if name in ("Timestamp", "to_datetime", "datetime64") and first in ("now", "today"):
        return CLOCK
    if not isinstance(call.func, ast.Attribute):
        return None
    if name in ("parse_args", "parse_known_args") and not (call.args or call.keywords):
        return INPUT
    if name == "sample" and len(call.args) < 2 and not {"random_state", "seed", "k"} & {k.arg for k in call.keywords}:
        return CHANCE
    return _BY_ATTRIBUTE.get(name)
