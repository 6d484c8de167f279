"""Names the files that people take for images, so that a refusal can give its true cause."""

import re
from pathlib import Path

_ARCHIVE = (
    rb"PK\x03\x04|\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar"
)
_OFFICE = rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|docProps/|mimetype)"
_EXPORT = "export it as TIFF, PNG or JPEG"
CAMERA_RAW = f"it is a camera raw file; {_EXPORT}"
_CAUSES = {
    rb"version https://(git-lfs|hawser)": (
        "it is a Git LFS pointer, not the image; run `git lfs pull` in its repository"
    ),
    rb"(\.\./)*\.git/annex/|/annex/objects/": "it is a git-annex pointer; run `git annex get`",
    _OFFICE: "it is an office document, not an image",
    _ARCHIVE: "it is a zip or another archive; unpack it",
    rb"II\*\0.{4}CR|.{4}ftypcrx|II.{4}HEAPCCDR": CAMERA_RAW,  # Canon's.
    rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|FOVb|\0MRM": CAMERA_RAW,
    rb"\x89PNG.{8}CgBI": (
        "it is Apple's CgBI variant of PNG, from an iOS app; export it again with Preview, or use "
        "`pngcrush -revert-iphone-optimizations`"
    ),
    rb".{128}DICM": f"it is a DICOM file; {_EXPORT}",
    rb"SIMPLE  =": f"it is a FITS file; {_EXPORT}",
    rb".{344}n[+i]1\0": f"it is a NIfTI volume; {_EXPORT}",
    rb"ZISRAWFILE|\xda\xce\xbe\x0a|\x70\0\0\0.{4}\x2a": (
        f"it is in a microscope's own format (CZI, ND2 or LIF); {_EXPORT}"
    ),
    rb"\x89HDF|CDF[\1\2]|MATLAB \d": f"it is an HDF5, NetCDF or MATLAB file; {_EXPORT}",
    rb"\x93NUMPY": "it is a NumPy array; load it and pass it in Python, or save it as TIFF",
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"it is a JPEG XL file; {_EXPORT}",
    rb"v/1\x01|#\?(RADIANCE|RGBE)": f"it is an OpenEXR or Radiance file; {_EXPORT}",
    rb"gimp xcf": f"it is a GIMP project; {_EXPORT}",
    rb"%PDF|%!PS|\xc5\xd0\xd3\xc6": f"it is a PDF or PostScript document, not an image; {_EXPORT}",
    rb"(\xef\xbb\xbf)?\s*(?i:<!doctype html|<html)": (
        "it is a web page, not an image; download it again"
    ),
    rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg": "it is an SVG drawing; export it as PNG",
    rb".{4}ftyp(isom|mp4|qt|M4V|3gp|avc1)|RIFF.{4}AVI |\x1aE\xdf\xa3": (
        "it is a video; save its frames as images"
    ),
    rb"L\0\0\0\x01\x14\x02\0|book\0\0\0\0mark": "it is a shortcut; copy the image that it leads to",
    rb"\0\x05\x16\x07": "it is macOS's record of another file's attributes, not an image",
}  # fmt: skip
_HEAD_BYTES = 1024


def cause(data: bytes) -> str | None:
    """What a file is and what to do with it, if it is of a kind that we know and do not read."""
    head = data[:_HEAD_BYTES]
    return next((text for start, text in _CAUSES.items() if re.match(start, head, re.DOTALL)), None)


def is_archive(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return cause(file.read(_HEAD_BYTES)) == _CAUSES[_ARCHIVE]
    except OSError:
        return False
