"""Pictures in results."""

import base64
import io
import sys
from dataclasses import dataclass
from typing import Any

from notebook_tools.core.extras import is_instance


@dataclass(frozen=True, repr=False)
class Image:
    """A picture in a result."""

    data: bytes
    mime_type: str = "image/png"

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"

    def __repr__(self) -> str:
        return f"Image({self.mime_type}, {len(self.data)} bytes)"


def figure_of(value: Any) -> Any:
    """The matplotlib figure that this is a part of, or else the value itself."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is not None and value is pyplot and pyplot.get_fignums():
        return pyplot.gcf()
    if type(value).__module__.startswith(("matplotlib", "seaborn", "mpl_toolkits")) and hasattr(value, "figure"):
        return value.figure
    return value


def as_image(value: Any) -> Image | None:
    """The picture of a figure, of a PIL image or of IPython's; None for anything else."""
    buffer = io.BytesIO()
    if is_instance(value, "PIL.Image", "Image"):
        (value if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else value.convert("RGBA")).save(buffer, "PNG")
    elif is_instance(value, "matplotlib.figure", "Figure"):
        value.savefig(buffer, format="png", bbox_inches="tight")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)  # pyplot would keep every call's figure alive
    elif is_instance(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
        return Image(value.data, f"image/{value.format}")
    else:
        return None
    return Image(buffer.getvalue())
