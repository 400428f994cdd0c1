"""Take the place where a photo was taken out of its file, and leave its coded pixels alone."""

import re
import struct
import zlib

from PIL import ExifTags, Image

_EXIF = b"Exif\0\0"
_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
# JFIF, the colour profile and Adobe's colour transform decide how the pixels look.
_JPEG_LOOK = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_LOOK = (b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT", b"pHYs", b"bKGD")
_WEBP_LOOK = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 8, 4
_XMP_TAG = 700


def without_location(data: bytes) -> bytes:
    """A JPEG, PNG or WebP with no GPS in its EXIF, and none of the other blocks that may hold it:
    XMP, IPTC, comments, makers' data, and any picture or film after its own."""
    if data.startswith(b"\xff\xd8"):
        return _jpeg(data)
    if data.startswith(_PNG):
        return _png(data)
    return _webp(data) if data[8:12] == b"WEBP" else data


def _exif_without_location(block: bytes) -> bytes:
    """Nothing at all, if it cannot be read or written."""
    exif = Image.Exif()
    try:
        exif.load(block)
        details = exif.get_ifd(ExifTags.IFD.Exif)
        has_notes = details.pop(ExifTags.Base.MakerNote, None) is not None
        if not (has_notes or ExifTags.IFD.GPSInfo in exif or _XMP_TAG in exif):
            return block
        for tag in {ExifTags.IFD.GPSInfo, _XMP_TAG}.intersection(exif):
            del exif[tag]
        written = exif.tobytes()
    except Exception:  # Pillow raises nearly anything on damaged EXIF
        return b""
    return written if block.startswith(_EXIF) else written.removeprefix(_EXIF)


def _jpeg(data: bytes) -> bytes:
    kept, at = [data[:2]], 2
    while found := _JPEG_MARKER.search(data, at):
        start, kind = found.start(), found[0][1]
        kept.append(data[at:start])  # a scan's coded pixels
        if kind == 0xD9:
            return b"".join([*kept, found[0]])
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        body, is_metadata = data[start + 4 : at], 0xE0 <= kind <= 0xEF or kind == 0xFE
        if not is_metadata or body.startswith(_JPEG_LOOK):
            kept.append(data[start:at])
        elif body.startswith(_EXIF) and 0 < len(exif := _exif_without_location(body)) < 65_534:
            kept.append(found[0] + (len(exif) + 2).to_bytes(2) + exif)
    return b"".join([*kept, data[at:]])


def _png(data: bytes) -> bytes:
    kept, at, kind = [_PNG], len(_PNG), b""
    while at + 8 <= len(data) and kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        chunk = data[at : at + length + 12]
        at += len(chunk)
        if kind[:1].isupper() or kind in _PNG_LOOK:  # a capital marks the chunks that are needed
            kept.append(chunk)
        elif kind == b"eXIf" and (exif := _exif_without_location(chunk[8:-4])):
            kept.append(len(exif).to_bytes(4) + kind + exif + zlib.crc32(kind + exif).to_bytes(4))
    return b"".join(kept)


def _webp(data: bytes) -> bytes:
    chunks, at = [], 12
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, at)
        body = data[at + 8 : at + 8 + length]
        at += 8 + length + length % 2
        if kind in _WEBP_LOOK or (kind == b"EXIF" and (body := _exif_without_location(body))):
            chunks.append((kind, body))
    gone = _WEBP_HAS_XMP if b"EXIF" in dict(chunks) else _WEBP_HAS_XMP | _WEBP_HAS_EXIF
    kept = [b"WEBP"]
    for kind, body in chunks:
        if kind == b"VP8X":
            body = bytes([body[0] & ~gone]) + body[1:]
        kept.append(struct.pack("<4sI", kind, len(body)) + body + bytes(len(body) % 2))
    return b"RIFF" + sum(map(len, kept)).to_bytes(4, "little") + b"".join(kept)
