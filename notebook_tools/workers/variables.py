"""The environment variables that a runtime's worker starts with.

A credential can have any name, so only known kinds of setting are passed on.
"""

import os
import re

from notebook_tools.core.secrets import secrets_in

_is_setting = re.compile(
    r"""PATH | HOME | USER | LOGNAME | SHELL | TERM | TZ | LANG | LANGUAGE | LC_\w+ | TMPDIR | TEMP | TMP | NO_COLOR
    | DISPLAY | MPLBACKEND | MPLCONFIGDIR | CONDA_PREFIX | SSL_CERT_FILE | \w+_CA_BUNDLE | \w+_PROXY
    | \w+_(HOME|DIR|CACHE|LIBRARY_PATH|THREADS|VISIBLE_DEVICES|OFFLINE|REGION|ENDPOINT|BASE_URL)
    | SYSTEMROOT | SYSTEMDRIVE | WINDIR | COMSPEC | PATHEXT | USERNAME | USERPROFILE | (LOCAL)?APPDATA | PROGRAMDATA
    | PYTHON(HASHSEED|UTF8|WARNINGS|PYCACHEPREFIX)""",
    re.VERBOSE | re.IGNORECASE,
).fullmatch


def inherited_variables() -> dict[str, str]:
    """This process's settings, without any that holds something like a password."""
    settings = {name: text for name, text in os.environ.items() if _is_setting(name) and not secrets_in(name, text)}
    if settings.get("MPLBACKEND", "").startswith("module://"):  # the kernel's own, which draws into its notebook
        settings["MPLBACKEND"] = "agg"
    return settings
