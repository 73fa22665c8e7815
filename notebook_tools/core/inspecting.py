"""Reading a function's signature, also where an annotation names what is imported only for type checkers."""

import inspect
import sys
from collections.abc import Callable
from functools import partial

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of: Callable[..., inspect.Signature] = inspect.signature
