"""The messages between a runner, its worker and the server. Import them from this package.

Many are also stored as JSON or shown by the API, so their fields cannot be renamed: docs/formats.md lists them.
"""

# ruff: noqa: F403
from triga.core.protocol.base import *
from triga.core.protocol.channels import *
from triga.core.protocol.events import *
from triga.core.protocol.hosts import *
from triga.core.protocol.jobs import *
from triga.core.protocol.measurements import *
from triga.core.protocol.probes import *
from triga.core.protocol.stream import *
from triga.core.protocol.topology import *
from triga.core.protocol.videos import *
