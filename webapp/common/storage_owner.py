"""Which installation an S3 store belongs to.

A restored copy of a server lists the same files as the server does, and would delete them as its own runs moved on. So
a store holds a file that names its owner, and no other installation serves from it or deletes in it.
"""

import re
import socket
from typing import Literal

from django.conf import settings
from django.core.files.storage import default_storage
from pydantic import BaseModel, ValidationError

from triga.core.errors import BadInput

FILE = "triga-owner.json"
_VARIABLE = "TRIGA_ARTIFACTS_URL"
_STORED_NAME = re.compile(r"[0-9a-f]{8}-")  # as artifacts.save begins each


class StorageOwner(BaseModel):
    format: Literal[1] = 1
    installation: str
    location: str  # its data folder and host, for messages


def require_own() -> None:
    """Checks the owner when the server starts. It claims a store that has none: a new one, or one of 0.1.0."""
    if other := other_owner():
        raise BadInput.at(
            _VARIABLE,
            f"That storage belongs to {other}. Give this server storage of its own. "
            "If it replaces that one, run `triga take-over-storage`.",
        )
    if settings.INSTALLATION.artifacts_url and not default_storage.exists(FILE):
        claim()


def require_free_for_restore() -> None:
    """Files with no owner may be those of a server that still runs release 0.1.0."""
    if not settings.INSTALLATION.artifacts_url:
        return
    if other := other_owner():
        cause = f"That storage belongs to {other}"
    elif not default_storage.exists(FILE) and any(map(_STORED_NAME.match, default_storage.listdir("")[1])):
        cause = "That storage already holds a server's files"
    else:
        return
    raise BadInput.at(
        _VARIABLE,
        f"{cause}, and a restored copy would delete files there. For a trial, name another folder or unset it. "
        "If this replaces that server, add --take-over-storage.",
    )


def other_owner() -> str | None:
    """Returns a description of the owner, if there is one and it is not this installation."""
    if not settings.INSTALLATION.artifacts_url:
        return None
    try:
        with default_storage.open(FILE) as file:
            owner = StorageOwner.model_validate_json(file.read())
    except FileNotFoundError:
        return None
    except ValidationError:
        return f"a server whose {FILE} this release cannot read"
    return None if owner.installation == _installation_id() else f"the server in {owner.location}"


def claim() -> None:
    if settings.INSTALLATION.artifacts_url:
        location = f"{settings.INSTALLATION.data_dir} on {socket.gethostname()}"
        owner = StorageOwner(installation=_installation_id(), location=location)
        with default_storage.open(FILE, "wb") as file:
            file.write(owner.model_dump_json().encode())


def _installation_id() -> str:
    """Backups leave out the secrets whose names begin with a dot, so a restored copy gets an id of its own."""
    return str(settings.INSTALLATION.secret(".installation-id"))
