"""Checking one command against the rules, with the commands and code that it starts in turn."""

import posixpath
import re

from notebook_tools.safety.command_line import Command
from notebook_tools.safety.marks import SECRET, UNKNOWN, derived, is_marked
from notebook_tools.safety.programs import HANDLERS, any_program, file_operands, handles, table


def weigh(command: Command) -> str:
    """Report what a command does to the scanner, and return what is known of its output."""
    scanner, name = command.scanner, command.name
    scanner.spend(1 + len(command.arguments) // 20)
    if is_marked(name) or (name not in ("[", "[[") and any(character in name for character in "*?[")):
        return scanner.run(derived(command.program), "bash")
    if command.arguments in (["--help"], ["--version"]):
        return UNKNOWN
    if "/" in command.program:
        scanner.run_file(command.program, "bash")
    words = command.after_options(table("subcommands")[name]) if name in table("subcommands") else command.arguments
    scanner.match("commands", name, " ".join(words)[:4000], " ".join([name, *command.arguments]))
    if name in HANDLERS:
        return HANDLERS[name](command)
    kinds = {"wrappers": _wrapper, "runners": _runner, "interpreters": _interpreter, "operands": file_operands}
    return next((handler for kind, handler in kinds.items() if name in table(kind)), any_program)(command)


def _spawn(parent: Command, argv: list[str], stdin: str | None = None) -> str:
    return weigh(Command(parent.scanner, argv, parent.stdin if stdin is None else stdin)) if argv else ""


def _runner(command: Command) -> str:
    """Check the command that `uv run`, `conda run` and the like start."""
    subcommand = "".join(command.arguments[:1])
    if subcommand in ("run", "exec"):
        return _spawn(
            command, Command(command.scanner, command.arguments).after_options(table("runners")[command.name])
        )
    return ":" if subcommand.startswith("shell") else any_program(command)  # settings that are meant for `eval`


def _wrapper(command: Command) -> str:
    """Check the command that follows the options of `sudo`, `env`, `timeout` and the like."""
    valued = table("wrappers")[command.name]
    inner = command.after_options(valued)[valued.count("OPERAND") :]
    if command.name == "command" and command.arguments[:1] in (["-v"], ["-V"]):
        return inner[0] if inner else ""
    if command.name == "env" and not inner:
        return SECRET
    if "CODE" in valued and inner:
        return command.scanner.run(" ".join(inner[1:] if inner[0] == "-c" else inner), "bash")
    if inner[:1] == ["-c"] or (len(inner) == 1 and " " in inner[0]):
        return command.scanner.run(inner[-1], "bash")
    own = Command(command.scanner, [command.name, *command.arguments[: len(command.arguments) - len(inner)]])
    if folders := own.values("-D" if command.name == "sudo" else "-C", "--chdir"):
        with command.scanner.subprocess():
            command.scanner.change_folder(folders[-1])
            return _spawn(command, inner)
    return _spawn(command, inner)


def _interpreter(command: Command) -> str:
    """Check the code that an interpreter runs: from an option, a script or its standard input."""
    language, *code_options = table("interpreters")[command.name]
    rest = command.after_options(("-o", "-O", "-W", "-X", "-euo", "-eo"))
    own = Command(command.scanner, [command.name, *command.arguments[: len(command.arguments) - len(rest) + 1]])
    if language == "python" and "-m" in own.arguments:
        return _spawn(command, rest)
    if codes := (command if language == "other" or command.name == "su" else own).values(*code_options):
        code = rest[0] if codes[0].startswith("-") and rest else codes[0]
        if language == "bash":
            code = re.sub(r"\$\{?(\d)\}?", lambda found: "".join(rest[int(found[1]) + 1 :][:1]) or found[0], code)
            code = re.sub(r'"?\$[@*]"?', lambda _: " ".join(rest[2:]), code)
        for path in command.operands[1:] if language == "other" and own.has("i") else ():
            command.scanner.access("write", path)
        output = command.scanner.run(code, language)
        return derived(output, any_program(command)) if language == "other" else output
    if not rest or "-" in own.arguments or (language == "bash" and own.has("s")):
        return command.scanner.run(command.stdin, language)
    if rest[0].startswith(("<(", "/dev/stdin", "/dev/fd/")):
        return command.scanner.run(command.read(rest[0]), language)
    command.scanner.run_file(rest[0], language)
    command.scanner.match("commands", rest[0].rpartition("/")[2], " ".join(rest[1:]), " ".join(rest))
    return any_program(command)


@handles("find")
def _find(command: Command) -> str:
    words = [word for word in command.arguments if word not in ("-L", "-H", "-P")]
    first_test = next((i for i, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
    wanted = [
        words[i + 1].lstrip("/")
        for i in range(len(words) - 1)
        if words[i] in ("-name", "-iname", "-path") and words[i - 1] not in ("!", "-not")
    ]
    wanted = wanted or ["empty.tmp" if "-empty" in words else "*"]
    command.scanner.spend(first_test * len(wanted))
    found = [posixpath.join(start, name) for start in words[:first_test] or ["."] for name in wanted]
    for path in found:
        if "-delete" in words:
            command.scanner.access("wipe", path)
        if path.startswith(("/", "~")):
            command.scanner.access("search", path)
        for index, word in enumerate(words):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                end = next((i for i in range(index, len(words)) if words[i] in (";", "+")), len(words))
                _spawn(command, [part.replace("{}", path) for part in words[index + 1 : end]])
    return "\n".join(found)


@handles("xargs parallel")
def _xargs(command: Command) -> str:
    inner = command.after_options(table("wrappers")[command.name])
    items = command.stdin.split() or [UNKNOWN]
    if ":::" in inner:
        inner, items = inner[: inner.index(":::")], inner[inner.index(":::") + 1 :]
    if command.name == "parallel":
        inner = " ".join(inner).split()
    placeholder = [*command.values("-I"), "{}"][0]
    if placeholder and any(placeholder in word for word in inner):
        return "\n".join(_spawn(command, [word.replace(placeholder, item) for word in inner], "") for item in items)
    return _spawn(command, [*(inner or ["echo"]), *([command.stdin] if inner[-1:] == ["-c"] else items)], "")


@handles("docker podman kubectl")
def _container(command: Command) -> str:
    """Check the command that `exec` runs in an existing container, whose data may matter."""
    subcommand, *rest = command.after_options(table("subcommands")[command.name]) or [""]
    if subcommand != "exec":
        return any_program(command)
    inner = Command(command.scanner, ["exec", *rest]).after_options(("-u", "-e", "-w"))[1:]
    return _spawn(command, rest[rest.index("--") + 1 :] if "--" in rest else inner)
