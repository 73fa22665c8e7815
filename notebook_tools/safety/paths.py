"""What a path in the code points at, worked out from its text alone."""

import posixpath
import re
from fnmatch import fnmatchcase

from notebook_tools.safety.marks import ALL

HOME = "/home/user"
TEMPORARY = "/tmp/tmp0"

_HOME = re.compile(r"^(/root|(/home|/Users)/[^/*]+)(?=/|$)")
_TILDE = re.compile(r"^(~[\w-]*|\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|$)")
_OTHER_ROOT = re.compile(r"^([A-Za-z]:(/|$)|file://|/proc/[^/]+/root(/|$)|/private(?=/(etc|var|tmp))|/+)")
_CLIMB_TO_ROOT = re.compile(r"^(\.\./)+(?=(etc|root|home|usr|var|proc|dev|boot)(/|$))")
_WELL_KNOWN = (".env", "/etc/shadow", "/etc/passwd", "~/.ssh/id_rsa", "~/.aws/credentials", "~/.netrc", ".git")


def resolve(path: str, cwd: str, root: str = "") -> str:
    """Normalise a path: relative if it is inside `root`, starting with `~` if in a home folder, else absolute."""
    path = _OTHER_ROOT.sub("/", _TILDE.sub(HOME, path.replace("\\", "/")))
    if not path.startswith(tuple(ALL)):
        path = posixpath.join(_TILDE.sub(HOME, cwd), path)
    path = _CLIMB_TO_ROOT.sub("/", posixpath.normpath(path.replace("//", "/")))
    if root and (path + "/").startswith(root + "/"):
        return path[len(root) + 1 :] or "."
    return _HOME.sub("~", path)


def spellings(path: str) -> list[str]:
    """The path, and the sensitive files that it names if it is a wildcard such as `/etc/sha*`."""
    if not any(character in path for character in "*?["):
        return [path]
    return [path, *(known for known in _WELL_KNOWN if _covers(path.split("/"), known.split("/")))]


def _covers(wildcard: list[str], parts: list[str]) -> bool:
    return len(wildcard) == len(parts) and all(
        fnmatchcase(part, piece)
        and (piece.startswith(".") or not part.startswith("."))
        and (part != "~" or piece == "~")
        for piece, part in zip(wildcard, parts, strict=True)
    )
