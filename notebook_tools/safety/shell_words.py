"""Shell word expansion: quotes, escapes, variables, substitutions and braces."""

import codecs
import re
from collections.abc import Callable

from tree_sitter import Node

from notebook_tools.core.credentials import is_credential_name
from notebook_tools.safety.marks import SECRET, UNKNOWN, bounded, derived
from notebook_tools.safety.paths import HOME

MAX_FIELDS = 256

_BREAK = "\0"  # where an unquoted expansion splits a word
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_PARAMETER = re.compile(r"\$\{(\w+|[@*])(\[[@*]\])?(?:(:?[-=?+]|%%?|##?)(.*))?\}", re.DOTALL)
_PRESET = {
    "HOME": HOME,
    "USER": "user",
    "IFS": " ",
    "TMPDIR": "/tmp",
    "SHELL": "sh",
    "0": "sh",
    "$": "100",
    "!": "100",
    "RANDOM": "100",
}


def text_of(node: Node) -> str:
    """The source of a node."""
    return (node.text or b"").decode(errors="replace")


def environment_value(name: str) -> str:
    """What is known of an environment variable that the code has not set."""
    return _PRESET.get(name) or (SECRET if is_credential_name(name) else UNKNOWN)


class Words:
    """Expands shell words. `substitute` scans the commands inside a word, and returns their output."""

    def __init__(self, substitute: Callable[[Node], str], cwd: Callable[[], str]) -> None:
        self.variables: dict[str, str] = {}
        self._substitute = substitute
        self._cwd = cwd

    def fields(self, node: Node) -> list[str]:
        """The arguments that one word becomes."""
        text = self._expand(node, quoted=False)
        fields = [field for field in text.split(_BREAK) if field] if _BREAK in text else [text]
        if not text and node.type in ("simple_expansion", "expansion", "command_substitution"):
            return []
        if node.type == "concatenation" and any(child.text == b"{" for child in node.children):
            return [expanded for field in fields for expanded in _expand_braces(field)]
        return fields

    def text(self, node: Node) -> str:
        """Expand a word without splitting it, as for the value in an assignment."""
        return self._expand(node, quoted=True).replace(_BREAK, " ")

    def interpolated(self, node: Node, margin: int = 0) -> str:
        """Expand the inside of double quotes or of a here-document. `margin` is the width of each quote."""
        source, start, pieces = node.text or b"", margin, []
        for child in node.named_children:
            if not child.type.endswith("_content"):
                written = child.text or b""
                begin = child.end_byte - node.start_byte - len(written.lstrip())
                pieces += [_unescape(source[start:begin]), self._expand(child, quoted=True)]
                start = child.end_byte - node.start_byte
        return bounded("".join(pieces) + _unescape(source[start : len(source) - margin]))

    def _expand(self, node: Node, quoted: bool) -> str:
        match node.type:
            case "word" | "number" | "variable_name" | "$":
                text = text_of(node)
                return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text
            case "raw_string":
                return text_of(node)[1:-1]
            case "ansi_c_string":
                return unescape_c(text_of(node)[2:-1])
            case "string":
                return self.interpolated(node, margin=1)
            case "concatenation" | "command_name" | "translated_string":
                return bounded("".join(self._expand(child, quoted) for child in node.children))
            case "array":
                return _BREAK.join(field for child in node.named_children for field in self.fields(child))
            case "brace_expression":
                return "0"
            case "simple_expansion" | "expansion":
                value = self._parameter(node)
                quoted = quoted and b"@" not in (node.text or b"")
            case "command_substitution":
                value = self._substitute(node).strip("\n")
            case "process_substitution":
                return "<(" + self._substitute(node)
            case _:
                output = self._substitute(node)
                return "0" if node.type == "arithmetic_expansion" else derived(output)
        return value if quoted else re.sub(r"\s+", _BREAK, value)

    def _parameter(self, node: Node) -> str:
        source = text_of(node).strip()
        if node.type == "simple_expansion":
            return self._variable(source[1:])
        inner = [self.text(child) for child in node.named_children[1:]]
        found = _PARAMETER.fullmatch(source)
        if not found:
            return derived(*inner)
        name, _, operator, _ = found.groups()
        value = self._variable(name)
        if operator and operator[-1] in "-=" and not self.variables.get(name):
            return "".join(inner)
        return derived(value) if operator and operator[-1] in "%#+" else value

    def _variable(self, name: str) -> str:
        if name in self.variables:
            return self.variables[name]
        return self._cwd() if name == "PWD" else environment_value(name)


def unescape_c(text: str) -> str:
    """Text after the escapes of `$'...'`, `printf` and `echo -e`."""
    escapes = r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|[nt\\'\"])"
    return re.sub(escapes, lambda found: codecs.decode(found[0], "unicode_escape"), text)


def _unescape(source: bytes) -> str:
    text = source.decode(errors="replace")
    return re.sub(r'\\([$`"\\])', r"\1", text) if "\\" in text else text


def _expand_braces(word: str) -> list[str]:
    done, waiting = list[str](), [word]
    while waiting:
        if len(done) + len(waiting) > MAX_FIELDS:
            return [*done, UNKNOWN]
        word = waiting.pop()
        if found := _BRACES.search(word):
            waiting += [word[: found.start()] + choice + word[found.end() :] for choice in found[1].split(",")[::-1]]
        else:
            done.append(word)
    return done
