"""A link on one host: a ring of slots each way in shared memory, and a Unix socket as the doorbell.

The socket orders the two sides' reads and writes, and closes when either dies. Neither it nor the memory has a name
in the file system, so a killed role leaves nothing behind.
"""

import contextlib
import hmac
import mmap
import os
import secrets
import socket
import struct
import sys
from collections.abc import Callable, Iterator

from triga.workers.training.transport.interfaces import QUEUE_LENGTH, Link, LinkError

IS_AVAILABLE = sys.platform == "linux"
_SLOT = 2**17
_RING = QUEUE_LENGTH * _SLOT
_BELL = struct.Struct("=2I")  # what it says, and a number
_PIECE, _LAST_PIECE, _FREED = range(3)  # so many bytes are in the next slots, or so many slots are free again


class SharedMemoryLink:
    kind = "shared memory"

    def __init__(self, bell: socket.socket, descriptor: int, side: int) -> None:
        memory = memoryview(mmap.mmap(descriptor, 2 * _RING))
        os.close(descriptor)
        self._out, self._in = (memory[first * _RING :][:_RING] for first in (side, 1 - side))
        self._bell = bell
        self._unsent = memoryview(b"")
        self._arriving = bytearray()
        self._free, self._writing_at, self._reading_at, self._read = QUEUE_LENGTH, 0, 0, 0
        self.is_open = True
        bell.setblocking(False)

    @property
    def handles(self) -> list[int]:
        return [self._bell.fileno()] if self.is_open else []

    @property
    def is_sending(self) -> bool:
        return self.is_open and bool(self._unsent)

    def offer(self, data: bytes) -> bool:
        if self.is_sending:
            return False
        if self.is_open:
            self._unsent = memoryview(data)
            self._push()
        return True

    def collect(self) -> Iterator[tuple[Link, bytearray | None]]:
        try:
            rings = self._bell.recv(4 * QUEUE_LENGTH * _BELL.size)
        except BlockingIOError:
            return
        except OSError:
            rings = b""
        if not rings:
            self.close()
            yield self, None
            return
        for says, number in _BELL.iter_unpack(rings):
            if says == _FREED:
                self._free += number
                continue
            self._arriving += self._in[self._reading_at * _SLOT :][:number]
            self._reading_at = (self._reading_at + (slots := -(-number // _SLOT))) % QUEUE_LENGTH
            self._read += slots
            if says == _LAST_PIECE:
                whole, self._arriving = self._arriving, bytearray()
                yield self, whole
        if self._read >= QUEUE_LENGTH // 4:  # in bulk, since each ring wakes the other side
            self._ring(_FREED, self._read)
            self._read = 0
        self._push()

    def close(self) -> None:
        self.is_open = False
        self._bell.close()

    def _push(self) -> None:
        while self._unsent and self._free:
            room = min(self._free, QUEUE_LENGTH - self._writing_at) * _SLOT
            piece, self._unsent = self._unsent[:room], self._unsent[room:]
            self._out[self._writing_at * _SLOT :][: len(piece)] = piece
            self._free -= (slots := -(-len(piece) // _SLOT))
            self._writing_at = (self._writing_at + slots) % QUEUE_LENGTH
            self._ring(_PIECE if self._unsent else _LAST_PIECE, len(piece))

    def _ring(self, says: int, number: int) -> None:
        """The socket has room for a ring for every slot."""
        with contextlib.suppress(ConnectionError):  # collecting will find it closed
            self._bell.send(_BELL.pack(says, number), socket.MSG_NOSIGNAL)


class SharedMemoryListener:
    """Where links arrive from processes of this user that know the run's secret."""

    is_sending = False

    def __init__(self, secret: bytes, adopt: Callable[[SharedMemoryLink], None]) -> None:
        self.name = f"triga-{secrets.token_hex(16)}"
        self._password = _password(secret, self.name)
        self._adopt = adopt
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{self.name}")
        self._socket.listen(1024)
        self._socket.setblocking(False)
        self.handles = [self._socket.fileno()]

    def collect(self) -> Iterator[tuple[Link, bytearray | None]]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as refusal:
            bell = refusal.enter_context(self._socket.accept()[0])
            _, user, _ = struct.unpack("3i", bell.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == os.getuid():
                bell.settimeout(5)
                password, descriptors, *_ = socket.recv_fds(bell, len(self._password), 1)
                for descriptor in descriptors:
                    refusal.callback(os.close, descriptor)
                if descriptors and hmac.compare_digest(password, self._password):
                    refusal.pop_all()
                    self._adopt(SharedMemoryLink(bell, descriptors[0], side=1))
        return iter(())

    def close(self) -> None:
        self.handles = []
        self._socket.close()


def connect(name: str, secret: bytes) -> SharedMemoryLink:
    bell, descriptor = socket.socket(socket.AF_UNIX), os.memfd_create("triga-link")
    try:
        os.ftruncate(descriptor, 2 * _RING)
        bell.connect(f"\0{name}")
        socket.send_fds(bell, [_password(secret, name)], [descriptor])
    except OSError as error:
        bell.close()
        os.close(descriptor)
        raise LinkError(f"Its socket on this host does not answer ({error.strerror}).") from None
    return SharedMemoryLink(bell, descriptor, side=0)


def _password(secret: bytes, name: str) -> bytes:
    return hmac.digest(secret, name.encode(), "sha256")
