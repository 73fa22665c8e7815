"""What well-known programs do with their arguments: the files they touch and the text they print."""

import posixpath
import re
from collections.abc import Callable
from functools import cache

from notebook_tools.safety.command_line import Command
from notebook_tools.safety.marks import CONTENTS, DECODED, DOWNLOADED, SECRET, UNKNOWN, derived, is_marked
from notebook_tools.safety.paths import HOME, TEMPORARY
from notebook_tools.safety.rules import data, names
from notebook_tools.safety.shell_words import environment_value, unescape_c

_REMOTE = re.compile(r"^([\w.-]+@)?[\w.-]{2,}:")

Handler = Callable[[Command], str]
HANDLERS: dict[str, Handler] = {}


def handles(commands: str) -> Callable[[Handler], Handler]:
    """Register a handler for these commands. A handler checks a command, and returns what is known of its output."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(commands.split(), handler))
        return handler

    return register


@cache
def table(name: str) -> dict[str, list[str]]:
    """A table of `commands.toml`, by command."""
    return {command: names(entry) for key, entry in data("commands")[name].items() for command in key.split()}


def any_program(command: Command) -> str:
    """Check an unknown program, assuming that it reads any file that it is given and writes its `--output`."""
    for path in command.values("-o", "--output", "-out"):
        command.scanner.access("write", path)
    inputs = [command.read(word.rpartition("=")[2]) for word in command.arguments if _may_be_path(word)]
    return derived(command.stdin, *inputs, *command.arguments)


def _may_be_path(word: str) -> bool:
    return word.startswith("<(") or not (" " in word or re.match(r"-[^=]*$|--(exclude|ignore|env-file)", word))


def file_operands(command: Command) -> str:
    """Check a command that does one thing to every operand, or that copies or moves the others to the last."""
    kinds, operands = table("operands")[command.name], command.operands
    if kinds == ["none"]:
        return derived(command.stdin, *command.arguments)
    if len(kinds) == 1:
        for path in operands:
            if kinds == ["write"]:
                command.scanner.write(path, command.stdin)
            else:
                command.scanner.access(kinds[0], path)
        return command.stdin
    operands += command.values("-t", "--target-directory")
    if len(operands) > 1:
        _transfer(command, kinds[0], operands[:-1], operands[-1])
    return ""


def _transfer(command: Command, kind: str, sources: list[str], target: str) -> None:
    scanner = command.scanner
    contents = "".join(command.read(source) for source in sources)
    for source in sources:
        scanner.access("wipe" if target == "/dev/null" and command.name == "mv" else kind, source)
    if _REMOTE.match(target):
        scanner.send(contents + CONTENTS)
        return
    scanner.write(target, contents)
    if any(word.startswith("--delete") for word in command.arguments) and not command.has("n", "--dry-run"):
        scanner.access("delete", target + "/*")


@handles("rm")
def _remove(command: Command) -> str:
    for path in command.operands:
        command.scanner.access("wipe" if command.has("rR", "--recursive") else "delete", path)
    return ""


@handles("gzip bzip2 xz compress")
def _compress(command: Command) -> str:
    """A compressor replaces a file with its compressed form, unless told to keep it."""
    for path in () if command.has("cktl", "--stdout", "--keep") else command.operands:
        command.scanner.access("move", path)
    return any_program(command)


@handles("cd pushd popd")
def _change_folder(command: Command) -> str:
    scanner = command.scanner
    if command.name == "popd":
        scanner.cwd, scanner.pushed_folders = (scanner.cwd, *scanner.pushed_folders)[-1], scanner.pushed_folders[:-1]
    elif "-" in command.arguments:
        scanner.cwd, scanner.last_folder = scanner.last_folder, scanner.cwd
    else:
        scanner.pushed_folders += (scanner.cwd,) if command.name == "pushd" else ()
        scanner.change_folder([*command.operands, HOME][0])
    return ""


@handles("echo printf")
def _print(command: Command) -> str:
    words = command.arguments
    if command.name == "echo":
        return unescape_c(" ".join(words[1:] if words and re.fullmatch("-[neE]+", words[0]) else words))
    values = iter(words[1:])
    text = re.sub(r"%[sbdq]", lambda _: next(values, ""), words[0]) if words else ""
    return unescape_c("\n".join([text, *values]))


@handles("pwd mktemp which date seq whoami printenv set dirname realpath readlink ls pgrep pidof")
def _known_output(command: Command) -> str:
    first = [*command.operands, ""][0]
    folder = first if first and first != "." else ""
    return {
        "pwd": command.scanner.cwd,
        "mktemp": TEMPORARY,
        "printenv": environment_value(first) if first else SECRET,
        "set": "" if command.arguments else SECRET,
        "dirname": posixpath.dirname(first) or (UNKNOWN if is_marked(first) else "."),
        "ls": folder if "." in folder else posixpath.join(folder, "*"),
        "date": "0",
        "seq": "0",
        "pgrep": "*",
        "pidof": "*",
        "whoami": "user",
    }.get(command.name, first)


@handles("cat head tail sort uniq")
def _pass_through(command: Command) -> str:
    for path in command.values("-o"):
        command.scanner.access("write", path)
    return "\n".join(command.read(path) for path in command.operands if not path.isdigit()) or command.stdin


@handles("base64 base32 basenc xxd openssl uudecode rev tr gunzip zcat")
def _decode(command: Command) -> str:
    decodes = command.name in ("uudecode", "rev") or command.has("dDr", "--decode")
    return any_program(command) + (DECODED if decodes else "")


@handles("grep egrep fgrep rg ag ack sed awk gawk jq")
def _filter(command: Command) -> str:
    """Check `grep`, `sed` and the like, whose first operand is a pattern or a program rather than a file."""
    skipped = command.values("-e", "-A", "-B", "-C", "-m", "-g", "-v" if "awk" in command.name else "--exclude")
    operands = [word for word in command.operands if word not in skipped]
    files = operands if command.name != "jq" and command.values("-e", "-f") else operands[1:]
    for path in files:
        if command.name == "sed" and command.has("i", "--in-place"):
            command.scanner.access("write", path)
        elif command.name in ("rg", "ag", "ack") or ("grep" in command.name and command.has("rR", "--recursive")):
            command.scanner.access("search", path)
    if SECRET in command.stdin and not files:
        command.scanner.match("commands", "(search of the environment)", " ".join(operands), " ".join(operands))
    if "grep" in command.name and not files and "*" in command.stdin and not command.has("v") and operands:
        return command.stdin.replace("*", f"*{operands[0].strip('^$').replace(chr(92), '')}")
    return derived(command.stdin, *(command.read(path) for path in files))


@handles("dd")
def _copy_blocks(command: Command) -> str:
    options = {key: value for key, _, value in (word.partition("=") for word in command.arguments)}
    contents = command.read(options.get("if", "-"))
    if "of" in options:
        command.scanner.write(options["of"], contents)
    return contents


@handles("tar zip 7z unzip")
def _archive(command: Command) -> str:
    mode = "".join(command.arguments[:1])
    if command.name == "unzip" or mode == "--extract" or re.fullmatch(r"-?[a-zA-Z]*x[a-zA-Z]*", mode):
        for folder in command.values("-C", "--directory", "-d"):
            command.scanner.access("write", folder if folder.strip("/") else "/")
        command.scanner.has_fetched_files |= DOWNLOADED in any_program(command)
    else:
        for path in command.operands:
            command.scanner.access("wipe" if "--remove-files" in command.arguments else "search", path)
    return any_program(command)


@handles("curl wget http https fetch aria2c")
def _fetch(command: Command) -> str:
    scanner = command.scanner
    urls = [word for word in command.operands if "://" in word] or command.operands[-1:]
    bodies = command.values(*table("options")["request_body"])
    uploads = [body.rpartition("@")[2] for body in bodies if re.match(r"([\w-]*=)?@", body)]
    uploads += command.values(*table("options")["request_file"]) if command.name != "wget" else []
    uploads += command.values("--post-file", "--body-file")
    scanner.send("".join([*urls, *bodies, *(command.read(path) or UNKNOWN for path in uploads)]))
    for url in urls:
        scanner.access("read", url if url.startswith("file:") else "")
    targets = command.values("-O", "--output-document") if command.name == "wget" else command.values("-o", "--output")
    if not targets and (command.name == "wget" or command.has("O", "--remote-name")):
        folder = "".join(command.values("-P", "--directory-prefix")[:1])
        targets = [posixpath.join(folder, url.partition("?")[0].rpartition("/")[2] or "index.html") for url in urls]
    for target in targets:
        scanner.write(target, DOWNLOADED)
    return DOWNLOADED


@handles("sqlite3 duckdb psql mysql mariadb sqlcmd clickhouse-client cqlsh snowsql bq mongo mongosh redis-cli")
def _database(command: Command) -> str:
    statements = [re.sub(r"^(--\w+=|-[ceqQ])", "", word) for word in command.arguments]
    for text in [*statements, command.stdin, *map(command.scanner.written, command.values("-f"))]:
        command.scanner.sql(text)
        for code in re.findall(r"^(?:\.shell|\.system|\\!) (.*)", text, re.MULTILINE):
            command.scanner.run(code, "bash")
    return any_program(command)


@handles("git")
def _git(command: Command) -> str:
    """Check git. Only a few subcommands count as reading the files that they name."""
    subcommand, *rest = command.after_options(table("subcommands")["git"]) or [""]
    command.scanner.has_fetched_files |= subcommand == "clone"
    for setting in command.values("-c") if subcommand != "config" else []:
        command.scanner.match("commands", "git", f"config {setting}", setting)
    for word in rest if subcommand in ("add", "show", "diff", "blame", "cat-file") else []:
        command.scanner.access("read", word.rpartition(":")[2])
    if "--show-toplevel" in rest:
        return "."
    return "*" if subcommand == "ls-files" else UNKNOWN


@handles("http.server")
def _serve(command: Command) -> str:
    command.scanner.access("search", [*command.values("-d", "--directory"), "."][0])
    return ""


@handles("tmux screen")
def _terminal(command: Command) -> str:
    for line in command.arguments:
        if " " in line:
            command.scanner.run(line, "bash")
    return UNKNOWN


@handles("pyenv rbenv direnv ssh-agent dircolors")
def _shell_setup(command: Command) -> str:
    """Return a no-op command in place of the settings that these programs print for `eval`."""
    return ":"
