"""Unpacks a zip file in memory, within limits."""

import io
import zipfile
import zlib

from triga.core.errors import BadInput, shorten
from triga.interop.sb3.limits import LimitExceeded


def unpack(content: bytes, max_members: int, max_bytes: int) -> dict[str, bytes]:
    """Returns each member's content by its name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if len(members) > max_members:
                raise LimitExceeded.at("", f"The zip file has more than {max_members:,} members.")
            if sum(member.file_size for member in members) > max_bytes:
                raise LimitExceeded.at("", f"The zip file unpacks to more than {max_bytes:,} bytes.")
            return {member.filename: _read(archive, member) for member in members if not member.is_dir()}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError) as error:
        raise BadInput.at("", f"This is not a zip file, or it is damaged: {str(error)[:200]}.") from error


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Python does not bound the output of the other methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise BadInput.at("", f"{shorten(member.filename)} is encrypted, or compressed otherwise than by deflate.")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # without a size, it would inflate more than the header declares
