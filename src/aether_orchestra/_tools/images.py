"""Which images a model can be shown. One that a provider refuses fails every later request."""

import base64
import re

from aether_orchestra._core.messages import Image

# What every provider that takes images accepts.
MAX_IMAGE_CHARS = 5 * 1024 * 1024  # in base64
MAX_IMAGE_PIXELS = 8000  # on either side
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def media_type(raw: bytes) -> str | None:
    """By the first bytes, since providers refuse a wrong label."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, raw)), None)


def image_or_note(label: str, raw: bytes) -> str | Image:
    if (kind := media_type(raw)) is None:
        return f"[{label} left out: only PNG, JPEG, GIF and WebP images can be shown]"
    if (side := _longest_side(raw)) > MAX_IMAGE_PIXELS:
        return f"[{label} left out: a side of {side:,} pixels is over {MAX_IMAGE_PIXELS:,}]"
    return Image(kind, base64.b64encode(raw).decode())


def _longest_side(raw: bytes) -> int:
    """In pixels, or 0 if the header does not say. A whole page's screenshot is small but tall."""

    def bits(at: int, width: int) -> int:
        """The larger of two little-endian numbers side by side."""
        high, low = divmod(int.from_bytes(raw[at : at + 6], "little"), 1 << width)
        return max(low, high % (1 << width))

    if raw.startswith(b"GIF"):
        return bits(6, 16)
    if raw.startswith(b"RIFF"):
        lossy = max(int.from_bytes(raw[at : at + 2], "little") & 0x3FFF for at in (26, 28))
        sides = {b"VP8 ": lossy, b"VP8L": bits(21, 14) + 1, b"VP8X": bits(24, 24) + 1}
        return sides.get(raw[12:16], 0)
    if raw[12:16] == b"IHDR":
        return max(int.from_bytes(raw[16:20]), int.from_bytes(raw[20:24]))
    at = 2
    while len(segment := raw[at : at + 9]) == 9 and segment[0] == 0xFF:
        if segment[1] in (0xC0, 0xC1, 0xC2):  # the start of a frame
            return max(int.from_bytes(segment[5:7]), int.from_bytes(segment[7:9]))
        at += 2 + int.from_bytes(segment[2:4])
    return 0
