"""What the standard library's functions on strings and paths return, so that a target can be followed through them."""

import posixpath
import re
import shlex

from notebook_tools.safety.calls import ScannedCall
from notebook_tools.safety.marks import CONTENTS, DECODED, MAX_TEXT, SECRET, UNKNOWN, derived, is_marked
from notebook_tools.safety.paths import HOME, TEMPORARY
from notebook_tools.safety.rules import data, names
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.shell_words import environment_value
from notebook_tools.safety.values import (
    PATH,
    Value,
    canonical,
    combined,
    concatenated,
    either,
    formatted,
    joined_path,
    sequence,
    spelled,
)

_KINDS = {name: kind for kind, entries in data("python")["results"].items() for name in names(entries)}
_ANY_NAME = Value(("*",))


def result(call: ScannedCall) -> Value:
    """What a call returns. For most calls, all that is known is where their inputs came from."""
    kind = _KINDS.get(call.name) or _KINDS.get("." + call.method, "")
    if known := _of_function(call, kind) or _of_method(call, kind):
        return known
    origins = derived(*(value.text for value in call.everything))
    return Value((origins if kind else origins.replace(SECRET, "").replace(CONTENTS, ""),), (call.name + "()",))


def _of_function(call: ScannedCall, kind: str) -> Value | None:
    first = call.argument(0)
    match kind:
        case "argument" if call.name == "bytes" and first.items is not None:
            return Value((DECODED,))
        case "site_packages":
            return Value(("/usr/lib/site-packages",))
        case "sql_delete":  # a `.where(...)` on it gives an unknown statement
            return Value(("DELETE FROM a table",))
        case "argument":
            return first
        case "path":
            return joined_path(call.arguments, PATH if call.name.startswith("pathlib") else ())
        case "home":
            return Value((HOME,), PATH)
        case "cwd":
            return Value((call.scanner.cwd,), PATH)
        case "temporary":
            return Value((TEMPORARY,), files=(TEMPORARY,))
        case "parent":
            return part_of_path(first, "parent")
        case "name":
            return part_of_path(first, "name")
        case "names_in":
            return _ANY_NAME
        case "paths_in":
            return joined_path([*call.arguments[:1], _ANY_NAME], PATH)
        case "walk":
            return sequence([sequence([first, _ANY_NAME, _ANY_NAME])])
        case "numbered":
            return sequence([sequence([Value(("0",)), first.element])])
        case "decoded":
            return Value((derived(DECODED, *(value.text for value in call.everything)),))
        case "variable":
            return environment_variable(first)
        case "module":
            return module(call.scanner, first)
        case "quoted":
            return combined([first], shlex.quote)
        case "words":
            return _words(first)
        case "character":
            return spelled(chr(int(text)) if re.fullmatch(r"\d{1,3}", text) else DECODED for text in first.texts)
        case "repackaged" if call.name.endswith(("pickle.dumps", "dill.dumps")):
            return Value(("pickled",))
    return None


def _of_method(call: ScannedCall, kind: str) -> Value | None:
    receiver, first = call.receiver, call.argument(0)
    match kind:
        case "receiver":
            return receiver
        case "beneath":
            return joined_path([receiver, *(call.arguments or [_ANY_NAME])], PATH)
        case "entry":
            return either([receiver.element, *call.arguments[1:]]) if not receiver.names else None
        case "format":
            return formatted(receiver, call.arguments, call.keywords, percent=False)
        case "join" if first.items is not None and len(receiver.texts) == 1:
            return concatenated(first.items, receiver.text)
        case "split":
            return None if call.arguments and first.text != " " else _words(receiver)
        case "replace" if len(call.arguments) == 2 and len(receiver.text) * len(call.arguments[1].text) < MAX_TEXT:
            return combined([receiver, *call.arguments], str.replace)
        case "lower":
            return combined([receiver], str.lower)
    return None


def _words(line: Value) -> Value:
    lists = [
        sequence([Value((word.strip("'\""),)) for word in re.findall(r"'[^']*'|\"[^\"]*\"|\S+", text)])
        for text in line.texts
    ]
    return either(lists) if lists else line


def part_of_path(path: Value, part: str) -> Value:
    """A path's `parent`, `name` or `stem`."""
    if part.startswith("parent"):
        return combined([path], lambda text: text if text == UNKNOWN else posixpath.normpath(text + "/.."), PATH)
    return combined([path], posixpath.basename)


def environment_variable(name: Value) -> Value:
    """What is known of an environment variable's value."""
    return spelled(map(environment_value, name.texts))


def module(scanner: Scanner, name: Value) -> Value:
    """Check an import by name, as with `importlib.import_module`, and return the module's value."""
    for text in name.texts:
        scanner.match("imports", "(computed)" if is_marked(text) else text, text, text)
    return Value(names=tuple(canonical(text.replace(":", ".")) for text in name.texts))
