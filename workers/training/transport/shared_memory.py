"""Links on one host: a ring of slots in shared memory for each direction, and a Unix socket for signals.

The socket orders the two sides' reads and writes, and closes when either side dies. Neither it nor the memory has a
name in the file system, so a killed role leaves nothing behind.
"""

import contextlib
import hmac
import math
import mmap
import os
import secrets
import socket
import struct
import sys
from collections.abc import Callable, Iterator

from triga.workers.training.transport.interfaces import QUEUE_LENGTH, Link, LinkError

IS_AVAILABLE = sys.platform == "linux"
_SLOT_BYTES = 2**17
_RING_BYTES = QUEUE_LENGTH * _SLOT_BYTES
# A signal is a kind and a count: that many bytes are in the next slots, or that many slots are free again.
_SIGNAL = struct.Struct("=2I")
_PIECE, _LAST_PIECE, _FREED = range(3)


class SharedMemoryLink:
    kind = "shared memory"

    def __init__(self, sock: socket.socket, descriptor: int, is_outgoing: bool) -> None:
        memory = memoryview(mmap.mmap(descriptor, 2 * _RING_BYTES))
        os.close(descriptor)
        first, second = memory[:_RING_BYTES], memory[_RING_BYTES:]
        self._send_ring, self._receive_ring = (first, second) if is_outgoing else (second, first)
        self._socket = sock
        self._unsent = memoryview(b"")
        self._incomplete = bytearray()
        self._free_slots = QUEUE_LENGTH
        self._write_slot = self._read_slot = self._slots_to_free = 0
        self.is_open = True
        sock.setblocking(False)

    @property
    def handles(self) -> list[int]:
        return [self._socket.fileno()] if self.is_open else []

    @property
    def is_sending(self) -> bool:
        return self.is_open and bool(self._unsent)

    def try_send(self, data: bytes) -> bool:
        if self.is_sending:
            return False
        if self.is_open:
            self._unsent = memoryview(data)
            self._write_unsent()
        return True

    def read_available(self) -> Iterator[tuple[Link, bytearray | None]]:
        try:
            signals = self._socket.recv(4 * QUEUE_LENGTH * _SIGNAL.size)
        except BlockingIOError:
            return
        except OSError:
            signals = b""
        if not signals:
            self.close()
            yield self, None
            return
        for kind, count in _SIGNAL.iter_unpack(signals):
            if kind == _FREED:
                self._free_slots += count
                continue
            self._incomplete += self._receive_ring[self._read_slot * _SLOT_BYTES :][:count]
            slots = math.ceil(count / _SLOT_BYTES)
            self._read_slot = (self._read_slot + slots) % QUEUE_LENGTH
            self._slots_to_free += slots
            if kind == _LAST_PIECE:
                data, self._incomplete = self._incomplete, bytearray()
                yield self, data
        if self._slots_to_free >= QUEUE_LENGTH // 4:  # Slots are freed in bulk, since each signal wakes the sender.
            self._signal(_FREED, self._slots_to_free)
            self._slots_to_free = 0
        self._write_unsent()

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    def _write_unsent(self) -> None:
        while self._unsent and self._free_slots:
            free_bytes = min(self._free_slots, QUEUE_LENGTH - self._write_slot) * _SLOT_BYTES
            piece, self._unsent = self._unsent[:free_bytes], self._unsent[free_bytes:]
            self._send_ring[self._write_slot * _SLOT_BYTES :][: len(piece)] = piece
            slots = math.ceil(len(piece) / _SLOT_BYTES)
            self._free_slots -= slots
            self._write_slot = (self._write_slot + slots) % QUEUE_LENGTH
            self._signal(_PIECE if self._unsent else _LAST_PIECE, len(piece))

    def _signal(self, kind: int, count: int) -> None:
        """This never blocks, because the socket's buffer holds a signal for every slot."""
        with contextlib.suppress(ConnectionError):  # The next read finds that the socket is closed.
            self._socket.send(_SIGNAL.pack(kind, count), socket.MSG_NOSIGNAL)


class SharedMemoryListener:
    """Accepts links from processes of this user that know the run's secret."""

    is_sending = False

    def __init__(self, secret: bytes, on_accept: Callable[[SharedMemoryLink], None]) -> None:
        self.name = f"triga-{secrets.token_hex(16)}"
        self._password = _password(secret, self.name)
        self._on_accept = on_accept
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{self.name}")
        self._socket.listen(1024)
        self._socket.setblocking(False)
        self.handles = [self._socket.fileno()]

    def read_available(self) -> Iterator[tuple[Link, bytearray | None]]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_refusal:
            sock = on_refusal.enter_context(self._socket.accept()[0])
            _, user, _ = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user == os.getuid():
                sock.settimeout(5)
                password, descriptors, *_ = socket.recv_fds(sock, len(self._password), 1)
                for descriptor in descriptors:
                    on_refusal.callback(os.close, descriptor)
                if descriptors and hmac.compare_digest(password, self._password):
                    on_refusal.pop_all()
                    self._on_accept(SharedMemoryLink(sock, descriptors[0], is_outgoing=False))
        return iter(())

    def close(self) -> None:
        self.handles = []
        self._socket.close()


def connect(name: str, secret: bytes) -> SharedMemoryLink:
    sock, descriptor = socket.socket(socket.AF_UNIX), os.memfd_create("triga-link")
    try:
        os.ftruncate(descriptor, 2 * _RING_BYTES)
        sock.connect(f"\0{name}")
        socket.send_fds(sock, [_password(secret, name)], [descriptor])
    except OSError as error:
        sock.close()
        os.close(descriptor)
        raise LinkError(f"The other role's socket on this host does not answer ({error.strerror}).") from None
    return SharedMemoryLink(sock, descriptor, is_outgoing=True)


def _password(secret: bytes, name: str) -> bytes:
    return hmac.digest(secret, name.encode(), "sha256")
