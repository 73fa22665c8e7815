"""Reads shell: walks the syntax tree, following variables, pipes and redirections down to plain commands."""

import re
from collections.abc import Sequence
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from notebook_tools.safety.command_line import Command
from notebook_tools.safety.commands import weigh
from notebook_tools.safety.marks import UNKNOWN, bounded, derived
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.shell_words import Words, text_of

MAX_ROUNDS = 32  # how many rounds of a `for` loop are followed one by one

_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_CONDITIONAL = ("if_statement", "case_statement", "while_statement")
# The grammar takes these for commands, or for the end of one, where the shell does not.
_KEYWORDS = ("{", "}", "!", "do", "then", "else", "coproc")
_PREFIXES = ("time", "builtin", "command")  # what follows one of these still runs in this shell

# Rewrites of valid shell that the grammar rejects. Each keeps the line numbers and the findings.
_HERE = r"""(<<-? ?(['"]?)\w+\2)"""
_RESPELLINGS = [
    (_HERE + r"((?: +[\d&]?>[>&]? *[\w./-]+)+)(?= *[|&;])", r"\3 \1 "),  # <<END 2>&1 | tail
    (_HERE + r" *[;&] *(?=\n)", r"\1"),
    (_HERE + r" *;", r"\1 &&"),
    (r"\b(for \w+) do\b", r"\1; do"),
]


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(code: str) -> Node:
    def tree(text: str) -> Node:
        return Parser(_language()).parse(text.encode(errors="replace") + b"\n").root_node

    # The grammar ends a word at a line continuation and does not know `<>`. The shell does neither.
    code = re.sub(r"(?<=[^\s\\])\\\n(\S+)", "\\1 \\\\\n", code).replace("<>", " >")
    root = tree(code)
    if root.has_error:
        for rejected, taken in _RESPELLINGS:
            code = re.sub(rejected, taken, code)
        root = tree(code)
    return root


def read_shell(scanner: Scanner, code: str) -> str:
    """Tell the scanner what shell code does, and give what is known of its output."""
    with scanner.subprocess():
        shell = _ShellReader(scanner)
        output = shell.read(code)
        shell.finish()
    return output


class _ShellReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.words = Words(self._subshell, lambda: scanner.cwd)
        self.words.variables.update(scanner.exported)
        self.functions: dict[str, Node] = {}
        self.aliases: dict[str, list[str]] = {}
        self.uncalled: list[Node] = []
        self.traps: list[tuple[int, str]] = []  # the line that sets one, and its code
        self.calling: list[str] = []
        self.conditions = 0

    def read(self, code: str) -> str:
        root = _parse(code)
        if root.has_error:
            self.scanner.at(min(_first_error(root).start_point.row, code.count("\n")) + 1)
            self.scanner.flag("unparsed")
        return self._walk(root, "")

    def finish(self) -> None:
        """Read the traps, which see the variables as they end up, and the functions that nothing has called."""
        while self.traps or self.uncalled:
            if self.traps:
                line, code = self.traps.pop()
                self.scanner.at(line)
                self._evaluate(code)
            else:
                self._children(self.uncalled.pop(), UNKNOWN)

    def _evaluate(self, code: str) -> str:
        """Read text that runs in this very shell, with its variables, functions and folder."""
        if not self.scanner.is_readable(code):
            return UNKNOWN
        self.scanner.spend(len(code) // 100)
        with self.scanner.nested():
            return self.read(code)

    def _walk(self, node: Node, stdin: str) -> str:
        """Scan a statement that is fed `stdin`, and return its output."""
        match node.type:
            case "command":
                return self._redirected(node, [], stdin)
            case "redirected_statement":
                redirects = [child for child in node.named_children if child.type in _REDIRECTS]
                return self._redirected(node.child_by_field_name("body"), redirects, stdin)
            case "file_redirect":  # as in $(< file)
                return self._redirected(None, [node], stdin) or self.scanner.read(self.words.text(node.children[-1]))
            case "pipeline":
                return self._pipe(node.named_children, stdin)
            case "subshell" | "command_substitution" | "process_substitution":
                return self._subshell(node, stdin)
            case "variable_assignment":
                self._assign(node)
            case "for_statement":
                return self._loop(node, stdin)
            case "function_definition":
                self._define(node)
            case kind:
                self.conditions += kind in _CONDITIONAL
                output = self._children(node, stdin)
                self.conditions -= kind in _CONDITIONAL
                return output
        return ""

    def _children(self, node: Node, stdin: str) -> str:
        return bounded("\n".join(filter(None, [self._walk(child, stdin) for child in node.named_children])))

    def _subshell(self, node: Node, stdin: str = "") -> str:
        with self.scanner.subprocess():
            return self._children(node, stdin)

    def _pipe(self, stages: Sequence[Node], text: str) -> str:
        for stage in stages:
            if stage.type != "comment":
                with self.scanner.subprocess():
                    text = self._walk(stage, text)
        return text

    def _assign(self, node: Node) -> None:
        self.scanner.at(node.start_point.row + 1)
        name, value_node = text_of(node.children[0]), node.child_by_field_name("value")
        value = self.words.text(value_node) if value_node else ""
        self.scanner.match("commands", "(assignment)", f"{name}={value}", name)
        previous = self.words.variables.get(name)
        if node.children[1].type == "+=":
            value = (previous or "") + (" " if value_node and value_node.type == "array" else "") + value
        elif self.conditions and previous not in (None, value):
            value = derived(value, previous or "")
        self.words.variables[name] = bounded(value)
        owner = node.parent
        if name in self.scanner.exported or (owner and (owner.type == "command" or owner.children[0].type == "export")):
            self.scanner.spend(len(self.scanner.exported) // 100)
            self.scanner.exported = {**self.scanner.exported, name: self.words.variables[name]}

    def _loop(self, node: Node, stdin: str) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable is None or body is None:
            return self._children(node, stdin)
        values = [field for value in node.children_by_field_name("value") for field in self.words.fields(value)]
        outputs = []
        for value in values if 0 < len(values) <= MAX_ROUNDS else [*values[:MAX_ROUNDS], UNKNOWN]:
            self.words.variables[text_of(variable)] = value
            outputs.append(self._walk(body, stdin))
        return bounded("\n".join(outputs))

    def _define(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        if name is not None:
            self.functions[text_of(name)] = node
        self.uncalled.append(node)

    def _redirected(self, body: Node | None, redirects: list[Node], stdin: str) -> str:
        if body is not None and body.type in ("list", "pipeline"):
            # The grammar hangs a redirection on the whole list. It belongs to the last command.
            *before, last = body.named_children
            if body.type == "pipeline":
                return self._redirected(last, redirects, self._pipe(before, stdin))
            outputs = [self._walk(statement, stdin) for statement in before]
            return "\n".join([*outputs, self._redirected(last, redirects, stdin)])
        streams = _Redirections(stdin)
        simple = body is not None and body.type == "command"
        if body is not None and simple:
            redirects = [child for child in body.named_children if child.type in _REDIRECTS] + redirects
        for redirect in redirects:
            self._redirect(redirect, streams)
        output = ""
        if body is not None:
            output = self._command(body, streams) if simple else self._walk(body, streams.stdin)
        for target, takes_output in streams.targets:
            self.scanner.write(target, output if takes_output else "")
        for follower in streams.followers:
            output = self._walk(follower, output if follower.type == "pipeline" else "")
        return "" if any(takes_output for _, takes_output in streams.targets) else output

    def _redirect(self, node: Node, streams: "_Redirections") -> None:
        self.scanner.at(node.start_point.row + 1)
        if node.type == "herestring_redirect":
            streams.stdin = self.words.text(node.children[-1])
        elif node.type == "heredoc_redirect":
            self._here_document(node, streams)
        elif destinations := node.children_by_field_name("destination"):
            # The grammar takes arguments that follow a redirection for more destinations.
            target = self.words.text(destinations[0])
            streams.arguments += [field for extra in destinations[1:] for field in self.words.fields(extra)]
            operator = next(child.type for child in node.children if not child.is_named)
            if operator.endswith("&") and target.isdigit():
                return
            if target.startswith("<("):
                streams.stdin = target[2:] if operator == "<" else streams.stdin
            elif operator.startswith("<"):
                streams.stdin = self.scanner.read(target)
            else:
                streams.targets.append((target, not text_of(node).startswith("2")))

    def _here_document(self, node: Node, streams: "_Redirections") -> None:
        literal = False
        for child in node.named_children:
            if child.type == "heredoc_start":
                literal = any(quote in text_of(child) for quote in "'\"\\")
            elif child.type == "heredoc_body":
                streams.stdin = text_of(child) if literal else self.words.interpolated(child)
                if any(part.type == "<<-" for part in node.children):
                    streams.stdin = re.sub(r"(?m)^\t+", "", streams.stdin)
                for code in () if literal else re.findall(r"(?<!\\)`([^`]*)`", text_of(child)):
                    self.scanner.run(code, "bash")
            elif child.type in _REDIRECTS:
                self._redirect(child, streams)
            elif child in node.children_by_field_name("argument"):
                streams.arguments += self.words.fields(child)
            else:
                streams.followers.append(child)

    def _command(self, node: Node, streams: "_Redirections") -> str:
        argv, exported = [], self.scanner.exported
        for child in node.named_children:
            if child.type == "variable_assignment":
                outer = dict(self.words.variables)
                self._assign(child)
                self.words.variables = outer
            elif child.type == "subshell":
                self._subshell(child)
            elif child.type not in _REDIRECTS:
                argv += self.words.fields(child.children[0] if child.type == "command_name" else child)
        self.scanner.at(node.start_point.row + 1)
        has_own_variables = self.scanner.exported is not exported  # as in `NAME=value command`
        output = self._invoke(argv + streams.arguments, streams.stdin, node)
        if has_own_variables:
            self.scanner.exported = exported
        return output

    def _invoke(self, argv: list[str], stdin: str, node: Node) -> str:
        """Apply what only this shell knows (aliases, functions, variables), and pass the command on."""
        while argv and (argv[0] in _KEYWORDS or (argv[0] in _PREFIXES and argv[1:2] in (["{"], ["eval"], ["trap"]))):
            argv = argv[1:]
        if not argv:
            return ""
        name, *arguments = argv = self.aliases.get(argv[0], argv[:1]) + argv[1:]
        if name == "alias":
            self.aliases |= {a.partition("=")[0]: a.partition("=")[2].split() or [":"] for a in arguments if "=" in a}
        elif name in ("read", "mapfile", "readarray"):
            self.words.variables |= dict.fromkeys(arguments, stdin if stdin and "\n" not in stdin else derived(stdin))
        elif name == "set" and arguments[:1] == ["--"]:
            self.words.variables |= _positional(arguments[1:])
        elif name == "eval":
            return self._evaluate(" ".join(arguments))
        elif name == "trap":
            self.traps += [(self.scanner.line, code) for code in arguments if not code.startswith("-")][:1]
            return ""
        output = weigh(Command(self.scanner, argv, stdin))
        return self._call(name, arguments, stdin, node) if name in self.functions else output

    def _call(self, name: str, arguments: list[str], stdin: str, node: Node) -> str:
        if name in self.calling:
            in_pipe = node.parent is not None and node.parent.type == "pipeline"
            if in_pipe or (node.next_sibling is not None and node.next_sibling.type == "&"):
                self.scanner.flag("fork-bomb", name)
            return UNKNOWN
        function = self.functions[name]
        if function in self.uncalled:
            self.uncalled.remove(function)
        outer = {key: value for key, value in self.words.variables.items() if key in _positional([])}
        self.words.variables |= _positional(arguments)
        self.calling.append(name)
        output = self._children(function, stdin)
        self.calling.pop()
        self.words.variables |= dict.fromkeys(_positional([]), UNKNOWN) | outer
        return output


class _Redirections:
    """What the redirections of one command add to it."""

    def __init__(self, stdin: str) -> None:
        self.stdin = stdin
        self.targets: list[tuple[str, bool]] = []  # a file, and whether standard output goes to it
        self.arguments: list[str] = []
        self.followers: list[Node] = []  # the rest of the line that opens a here-document


def _positional(arguments: list[str]) -> dict[str, str]:
    numbered = {str(n): arguments[n - 1] if n <= len(arguments) else "" for n in range(1, 10)}
    return numbered | dict.fromkeys("@*", " ".join(arguments))


def _first_error(node: Node) -> Node:
    faulty = next((child for child in node.children if child.has_error), None)
    return node if faulty is None or node.is_error else _first_error(faulty)
