"""Unpack one member of a zip from its own header, so that fetching an image does not cost the
archive's whole directory, as it would through `zipfile`."""

import struct
import zlib
from collections.abc import Callable
from zipfile import ZIP_DEFLATED, ZIP_STORED

from icd_pipeline.errors import BadSample

METHODS = (ZIP_STORED, ZIP_DEFLATED)
_HEADER = struct.Struct("<4s2xHH4x4sI4xHH")
_CHECKSUM_FOLLOWS = 0x08  # a flag: the writer could not go back to fill in the header
_AFTER_DATA = 8  # an optional signature, and the checksum


def unpack(read: Callable[[int, int], bytes], offset: int, size: int) -> bytes:
    """The `size` bytes of the member whose header is at `offset`; `read` takes the same two."""
    try:
        signature, flags, method, crc, packed, *lengths = _HEADER.unpack(read(offset, _HEADER.size))
        start = offset + _HEADER.size + sum(lengths)
        if not 0 < packed < 0xFFFFFFFF:  # not given here; deflate adds at most a bit to a byte
            packed = size if method == ZIP_STORED else size + size // 7 + 64
        stored = read(start, packed + _AFTER_DATA)
        data, after = stored[:size], stored[size:]
        if method == ZIP_DEFLATED:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            data, after = inflater.decompress(stored, size + 1), inflater.unused_data
    except (struct.error, zlib.error) as error:
        raise BadSample("unreadable_image", f"it is damaged in its zip: {error}") from error
    checksums = after[:_AFTER_DATA] if flags & _CHECKSUM_FOLLOWS else crc
    if signature != b"PK\x03\x04" or zlib.crc32(data).to_bytes(4, "little") not in checksums:
        raise BadSample("unreadable_image", "it is damaged in its zip: the checksum differs")
    return data
