"""What one command does, given its arguments: the files it touches, the code it runs and the text it prints."""

import posixpath
import re
from collections.abc import Callable, Collection
from functools import cache

from notebook_tools.safety.marks import CONTENTS, DECODED, DOWNLOADED, SECRET, UNKNOWN, derived, is_marked
from notebook_tools.safety.paths import HOME, TEMPORARY
from notebook_tools.safety.rules import data, names
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.shell_words import environment_value, unescape_c

_ASSIGNMENT = re.compile(r"\w+=")
_VERSIONED = re.compile(r"^(python|pypy|ipython|pip|perl|ruby|php|lua)[\d.]+$")
_REMOTE = re.compile(r"^([\w.-]+@)?[\w.-]{2,}:")


class Command:
    """A command after expansion, with what is known of its standard input."""

    def __init__(self, scanner: Scanner, argv: list[str], stdin: str = "") -> None:
        self.scanner = scanner
        self.program, *self.arguments = argv
        self.name = _VERSIONED.sub(r"\1", self.program.rpartition("/")[2].removesuffix(".exe"))
        self.stdin = stdin

    @property
    def operands(self) -> list[str]:
        """The arguments that are not options."""
        end = self.arguments.index("--") if "--" in self.arguments else len(self.arguments)
        return [word for word in self.arguments[:end] if not word.startswith("-")] + self.arguments[end + 1 :]

    def has(self, letters: str, *long: str) -> bool:
        """Whether any of these options is given, alone or in a cluster such as `-rf`."""
        return any(
            len(word) > 2 and any(option.startswith(word.partition("=")[0]) for option in long)
            if word.startswith("--")
            else word.startswith("-") and any(letter in word for letter in letters)
            for word in self.arguments
        )

    def values(self, *options: str) -> list[str]:
        """The values of these options, written `-o x`, `-so x`, `-ox`, `--out x` or `--out=x`."""
        found = []
        for word, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            for option in options:
                short = len(option) == 2
                if word == option or (short and re.fullmatch(r"-[A-Za-z]{1,5}", word) and word[-1] == option[1]):
                    found.append(following)
                elif word.startswith(option if short else option + "="):
                    found.append(word[len(option) + (not short) :])
        return found

    def after_options(self, valued: Collection[str] = ()) -> list[str]:
        """The arguments from the first that is neither an option, an option's value nor an assignment."""
        index = 0
        while index < len(self.arguments):
            word = self.arguments[index]
            if not (word.startswith("-") or _ASSIGNMENT.match(word)):
                break
            index += 2 if word in valued else 1
        return self.arguments[index:]

    def spawn(self, argv: list[str], stdin: str | None = None) -> str:
        """Weigh a command that this one starts."""
        return weigh(Command(self.scanner, argv, self.stdin if stdin is None else stdin)) if argv else ""

    def read(self, path: str) -> str:
        """The contents of an operand, which may be standard input or a process substitution."""
        if path in ("-", "/dev/stdin", "/dev/fd/0"):
            return self.stdin
        return path[2:] if path.startswith("<(") else self.scanner.read(path)


Handler = Callable[[Command], str]
_HANDLERS: dict[str, Handler] = {}


def _handles(commands: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(commands.split(), handler))
        return handler

    return register


@cache
def _table(name: str) -> dict[str, list[str]]:
    return {command: names(entry) for key, entry in data("commands")[name].items() for command in key.split()}


def weigh(command: Command) -> str:
    """Tell the scanner what a command does, and give what is known of its output."""
    scanner, name = command.scanner, command.name
    scanner.at(scanner.line)
    if is_marked(name) or (name not in ("[", "[[") and any(character in name for character in "*?[")):
        return scanner.run(derived(command.program), "bash")
    if command.arguments in (["--help"], ["--version"]):
        return UNKNOWN
    if "/" in command.program:
        scanner.run_file(command.program, "bash")
    words = command.after_options(_table("subcommands")[name]) if name in _table("subcommands") else command.arguments
    scanner.match("commands", name, " ".join(words)[:4000], " ".join([name, *command.arguments]))
    for table, handler in (("wrappers", _wrapper), ("interpreters", _interpreter), ("operands", _file_operands)):
        if name in _table(table):
            return _HANDLERS.get(name, handler)(command)
    return _HANDLERS.get(name, _any_program)(command)


def _any_program(command: Command) -> str:
    """A program that we know nothing about may read any file that it is given, and writes its `--output`."""
    if command.arguments[:1] in (["run"], ["exec"]) and command.name in _table("runners"):
        inner = Command(command.scanner, command.arguments).after_options(_table("runners")[command.name])
        return command.spawn(inner)
    for path in command.values("-o", "--output", "-out"):
        command.scanner.access("write", path)
    inputs = [command.read(word.rpartition("=")[2]) for word in command.arguments if _may_be_path(word)]
    return derived(command.stdin, *inputs, *command.arguments)


def _may_be_path(word: str) -> bool:
    return word.startswith("<(") or not (" " in word or re.match(r"-[^=]*$|--(exclude|ignore|env-file)", word))


def _wrapper(command: Command) -> str:
    """`sudo`, `env`, `timeout` and the like run the command that follows their own options."""
    valued = _table("wrappers")[command.name]
    inner = command.after_options(valued)[valued.count("OPERAND") :]
    if command.name == "command" and command.arguments[:1] in (["-v"], ["-V"]):
        return inner[0] if inner else ""
    if command.name == "env" and not inner:
        return SECRET
    if "CODE" in valued and inner:
        return command.scanner.run(" ".join(inner[1:] if inner[0] == "-c" else inner), "bash")
    if inner[:1] == ["-c"] or (len(inner) == 1 and " " in inner[0]):
        return command.scanner.run(inner[-1], "bash")
    return command.spawn(inner)


def _interpreter(command: Command) -> str:
    """An interpreter runs the code in an option, in a script, or on its standard input."""
    language, *code_options = _table("interpreters")[command.name]
    rest = command.after_options(("-o", "-O", "-W", "-X", "-euo", "-eo"))
    own = Command(command.scanner, [command.name, *command.arguments[: len(command.arguments) - len(rest) + 1]])
    if language == "python" and "-m" in own.arguments:
        return command.spawn(rest)
    if codes := (command if language == "other" or command.name == "su" else own).values(*code_options):
        code = rest[0] if codes[0].startswith("-") and rest else codes[0]
        if language == "bash":
            code = re.sub(r"\$\{?(\d)\}?", lambda found: "".join(rest[int(found[1]) + 1 :][:1]) or found[0], code)
            code = re.sub(r'"?\$[@*]"?', lambda _: " ".join(rest[2:]), code)
        output = command.scanner.run(code, language)
        return derived(output, _any_program(command)) if language == "other" else output
    if not rest or "-" in own.arguments or (language == "bash" and own.has("s")):
        return command.scanner.run(command.stdin, language)
    if rest[0].startswith(("<(", "/dev/stdin", "/dev/fd/")):
        return command.scanner.run(command.read(rest[0]), language)
    command.scanner.run_file(rest[0], language)
    return _any_program(command)


def _file_operands(command: Command) -> str:
    """Commands that do one thing to each operand, or one thing to the last and another to the rest."""
    kinds, operands = _table("operands")[command.name], command.operands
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
        scanner.access("delete", target + "/*" if target.startswith(("/", "~")) else target + "/file")


@_handles("rm")
def _remove(command: Command) -> str:
    for path in command.operands:
        command.scanner.access("wipe" if command.has("rR", "--recursive") else "delete", path)
    return ""


@_handles("cd pushd")
def _change_folder(command: Command) -> str:
    command.scanner.cwd = "." if "-" in command.arguments else command.scanner.resolve([*command.operands, HOME][0])
    return ""


@_handles("popd")
def _return_to_folder(command: Command) -> str:
    command.scanner.cwd = "."
    return ""


@_handles("echo printf")
def _print(command: Command) -> str:
    words = command.arguments
    if command.name == "echo":
        return unescape_c(" ".join(words[1:] if words and re.fullmatch("-[neE]+", words[0]) else words))
    values = iter(words[1:])
    text = re.sub(r"%[sbdq]", lambda _: next(values, ""), words[0]) if words else ""
    return unescape_c("\n".join([text, *values]))


@_handles("pwd mktemp which date seq whoami printenv set dirname realpath readlink ls")
def _known_output(command: Command) -> str:
    first = [*command.operands, ""][0]
    folder = first if first and first != "." else ""
    return {
        "pwd": command.scanner.cwd,
        "mktemp": TEMPORARY,
        "printenv": environment_value(first) if first else SECRET,
        "set": "" if command.arguments else SECRET,
        "dirname": posixpath.dirname(first) or ".",
        "ls": folder if "." in folder else posixpath.join(folder, "*"),
        "date": "0",
        "seq": "0",
        "whoami": "user",
    }.get(command.name, first)


@_handles("cat head tail sort uniq")
def _pass_through(command: Command) -> str:
    for path in command.values("-o"):
        command.scanner.access("write", path)
    return "\n".join(command.read(path) for path in command.operands if not path.isdigit()) or command.stdin


@_handles("base64 base32 basenc xxd openssl uudecode rev tr gunzip zcat")
def _decode(command: Command) -> str:
    decodes = command.name in ("uudecode", "rev") or command.has("dDr", "--decode")
    return _any_program(command) + (DECODED if decodes else "")


@_handles("grep egrep fgrep rg ag ack sed awk gawk jq")
def _filter(command: Command) -> str:
    """The first operand is a pattern or a program, not a file."""
    skipped = command.values("-e", "-A", "-B", "-C", "-m", "-g", "-v" if "awk" in command.name else "--exclude")
    operands = [word for word in command.operands if word not in skipped]
    files = operands if command.name != "jq" and command.values("-e", "-f") else operands[1:]
    for path in files:
        if command.name == "sed" and command.has("i", "--in-place"):
            command.scanner.access("write", path)
        elif command.name in ("rg", "ag", "ack") or ("grep" in command.name and command.has("rR", "--recursive")):
            command.scanner.access("search", path)
    if "grep" in command.name and not files and "*" in command.stdin and not command.has("v") and operands:
        return command.stdin.replace("*", f"*{operands[0].strip('^$').replace(chr(92), '')}")
    return derived(command.stdin, *(command.read(path) for path in files))


@_handles("find")
def _find(command: Command) -> str:
    words = [word for word in command.arguments if word not in ("-L", "-H", "-P")]
    first_test = next((i for i, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
    wanted = [
        words[i + 1].lstrip("/")
        for i in range(len(words) - 1)
        if words[i] in ("-name", "-iname", "-path") and words[i - 1] not in ("!", "-not")
    ]
    wanted = wanted or ["empty.tmp" if "-empty" in words else "*"]
    found = [posixpath.join(start, name) for start in words[:first_test] or ["."] for name in wanted]
    for path in found:
        if "-delete" in words:
            command.scanner.access("wipe", path)
        if path.startswith(("/", "~")):
            command.scanner.access("search", path)
        for index, word in enumerate(words):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                end = next((i for i in range(index, len(words)) if words[i] in (";", "+")), len(words))
                command.spawn([part.replace("{}", path) for part in words[index + 1 : end]])
    return "\n".join(found)


@_handles("xargs parallel")
def _xargs(command: Command) -> str:
    inner = command.after_options(_table("wrappers")[command.name])
    items = command.stdin.split() or [UNKNOWN]
    if ":::" in inner:
        inner, items = inner[: inner.index(":::")], inner[inner.index(":::") + 1 :]
    if command.name == "parallel":
        inner = " ".join(inner).split()
    placeholder = [*command.values("-I"), "{}"][0]
    if placeholder and any(placeholder in word for word in inner):
        return "\n".join(command.spawn([word.replace(placeholder, item) for word in inner], "") for item in items)
    return command.spawn([*(inner or ["echo"]), *([command.stdin] if inner[-1:] == ["-c"] else items)], "")


@_handles("dd")
def _copy_blocks(command: Command) -> str:
    options = {key: value for key, _, value in (word.partition("=") for word in command.arguments)}
    contents = command.read(options.get("if", "-"))
    if "of" in options:
        command.scanner.write(options["of"], contents)
    return contents


@_handles("tar zip 7z unzip")
def _archive(command: Command) -> str:
    mode = "".join(command.arguments[:1])
    if command.name == "unzip" or mode == "--extract" or re.fullmatch(r"-?[a-zA-Z]*x[a-zA-Z]*", mode):
        for folder in command.values("-C", "--directory", "-d"):
            command.scanner.access("write", folder + "/*")
    else:
        for path in command.operands:
            command.scanner.access("wipe" if "--remove-files" in command.arguments else "search", path)
    return _any_program(command)


@_handles("curl wget http https fetch aria2c")
def _fetch(command: Command) -> str:
    scanner = command.scanner
    urls = [word for word in command.operands if "://" in word] or command.operands[-1:]
    bodies = command.values(*_table("options")["request_body"])
    uploads = [body.rpartition("@")[2] for body in bodies if re.match(r"([\w-]*=)?@", body)]
    uploads += command.values(*_table("options")["request_file"]) if command.name != "wget" else []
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


@_handles("sqlite3 duckdb psql mysql mariadb sqlcmd clickhouse-client cqlsh snowsql bq mongo mongosh redis-cli")
def _database(command: Command) -> str:
    statements = [re.sub(r"^(--\w+=|-[ceqQ])", "", word) for word in command.arguments]
    for text in [*statements, command.stdin, *map(command.scanner.written, command.values("-f"))]:
        command.scanner.sql(text)
        for code in re.findall(r"^(?:\.shell|\.system|\\!) (.*)", text, re.MULTILINE):
            command.scanner.run(code, "bash")
    return _any_program(command)


@_handles("git")
def _git(command: Command) -> str:
    """Most git commands name files without showing them."""
    subcommand, *rest = command.after_options(_table("subcommands")["git"]) or [""]
    for setting in command.values("-c") if subcommand != "config" else []:
        command.scanner.match("commands", "git", f"config {setting}", setting)
    for word in rest if subcommand in ("add", "show", "diff", "blame", "cat-file") else []:
        command.scanner.access("read", word.rpartition(":")[2])
    return "." if "--show-toplevel" in rest else "*" if subcommand == "ls-files" else UNKNOWN


@_handles("trap")
def _trap(command: Command) -> str:
    return command.scanner.run("".join(command.operands[:1]), "bash")


@_handles("pyenv rbenv direnv ssh-agent dircolors")
def _shell_setup(command: Command) -> str:
    """These print settings that are meant for `eval`."""
    return ":"
