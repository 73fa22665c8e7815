"""Converting a result's images to formats and sizes that every provider takes, since others fail the whole request."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from notebook_tools.core.results import Image, ToolResult

if TYPE_CHECKING:
    import PIL.Image

FORMATS = ("image/png", "image/jpeg", "image/webp")
MAX_BYTES = 3_750_000
MAX_PIXELS = 8_000
"""The most pixels of an image's width or height."""
MAX_IMAGES = 20

_PREVIEW_BYTES = 45_000
_RESIZE_TO = 2_000  # pixels; no model is shown more


def fitted(result: ToolResult, formats: Sequence[str] = FORMATS) -> tuple[str, list[Image]]:
    """The result's text and its images, converted if needed. The text notes each image that cannot be shown."""
    text, images = result.text, list[Image]()
    for number, image in enumerate(result.images, 1):
        try:
            if not formats or len(images) == MAX_IMAGES:
                raise ValueError(f"only {MAX_IMAGES} are sent" if formats else "this API takes no images from tools")
            images.append(_converted(image, formats))
        except ValueError as reason:
            text += f"\n[image {number} cannot be shown here: {reason}]"
    return text, images


def previews(images: Sequence[Image]) -> list[str]:
    """The first four images as data URLs, together small enough for a trace."""
    shown = fitted(ToolResult("", images=images[:4]))[1]
    small = (_preview(image, _PREVIEW_BYTES // len(shown)) for image in shown)
    return [image.data_url for image in small if image]


def _preview(image: Image, most: int) -> Image | None:
    if len(image.data) <= most:
        return image
    with suppress(ImportError):
        import PIL.Image

        picture = PIL.Image.open(io.BytesIO(image.data)).convert("RGBA")
        for side in (720, 360, 180):
            picture.thumbnail((side, side))
            if len((small := _as_jpeg(picture)).data) <= most:
                return small
    return None


def _as_jpeg(picture: "PIL.Image.Image") -> Image:
    import PIL.Image

    flat = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    flat.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return Image(buffer.getvalue(), "image/jpeg")


def _converted(image: Image, formats: Sequence[str]) -> Image:
    try:
        import PIL.Image
    except ImportError:
        is_huge = image.mime_type == "image/png" and max(image.data[16:20], image.data[20:24]) > MAX_PIXELS.to_bytes(4)
        if image.mime_type not in formats or len(image.data) > MAX_BYTES or is_huge:
            raise ValueError("it needs converting, and Pillow is not installed") from None
        return image
    try:
        picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(image.data))
        kind = PIL.Image.MIME.get(picture.format or "", "")
        if kind in formats and len(image.data) <= MAX_BYTES and max(picture.size) <= MAX_PIXELS:
            return Image(image.data, kind)
        picture = picture.convert("RGBA")
        picture.thumbnail((_RESIZE_TO, _RESIZE_TO))
        picture.save(buffer := io.BytesIO(), "PNG")
        return Image(buffer.getvalue()) if buffer.tell() <= MAX_BYTES else _as_jpeg(picture)
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError):
        raise ValueError(f"it is {image.mime_type}, and could not be read as a bitmap") from None
