import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from icd_pipeline.core.image_metadata import without_location
from support.files import picture

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><exif:GPSLatitude>WHERE</exif:GPSLatitude></x:xmpmeta>'
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def located():
    exif = Image.Exif()
    exif[ExifTags.Base.Copyright] = "mine"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (1, 2, 3), 18: "WHERE"}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: b"WHERE", ExifTags.Base.LensModel: "wide"}
    return exif.tobytes()


def text_chunks():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    chunks.add_text("Raw profile type exif", f"\nexif\n1\n{located().hex()}", zip=True)
    return chunks


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {"comment": "WHERE"}),
        ("JPEG", {"progressive": True, "restart_marker_rows": 1}),
        ("MPO", {"save_all": True, "append_images": [Image.new("RGB", (9, 9))]}),
        ("PNG", {"pnginfo": text_chunks()}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_the_place_goes_and_the_pixels_the_profile_and_the_credit_stay(kind, options):
    data = picture(kind=kind, exif=located(), xmp=XMP, icc_profile=PROFILE, **options)
    stripped = without_location(data + b"a film of WHERE")
    image = Image.open(io.BytesIO(stripped))
    assert np.array_equal(image, Image.open(io.BytesIO(data)))
    assert b"WHERE" in data and b"WHERE" not in stripped and "WHERE" not in str(image.info)
    exif = image.getexif()
    assert not exif.get_ifd(ExifTags.IFD.GPSInfo) and not getattr(image, "text", None)
    assert exif[ExifTags.Base.Copyright] == "mine" and image.info["icc_profile"] == PROFILE
    assert exif.get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.LensModel: "wide"}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_an_image_with_nothing_to_hide_is_the_same_bytes(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "a camera"
    data = picture(kind=kind, exif=exif, icc_profile=PROFILE)
    assert without_location(data) == data
