"""A command's arguments, read the way that most programs read them."""

import re
from collections.abc import Collection

from notebook_tools.safety.scanner import Scanner

_ASSIGNMENT = re.compile(r"\w+=")
_VERSIONED = re.compile(r"^(python|pypy|ipython|pip|perl|ruby|php|lua)[\d.]+$")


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
        """Whether any of these short or long options is given, alone or in a cluster such as `-rf`."""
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
        """The arguments after the leading options and assignments. `valued` are the options that take a value."""
        index = 0
        while index < len(self.arguments):
            word = self.arguments[index]
            if not (word.startswith("-") or _ASSIGNMENT.match(word)):
                break
            index += 2 if word in valued else 1
        return self.arguments[index:]

    def read(self, path: str) -> str:
        """The contents of an operand, which may be standard input or a process substitution."""
        if path in ("-", "/dev/stdin", "/dev/fd/0"):
            return self.stdin
        return path[2:] if path.startswith("<(") else self.scanner.read(path)
