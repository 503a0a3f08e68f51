"""A TCP proxy that can delay bytes, or stop passing them as a broken network does, without closing anything."""

import contextlib
import queue
import socket
import threading
import time


class Proxy:
    def __init__(self, address, target, ports, delay=0.0, overhear=False):
        self.is_open = threading.Event()
        self.is_open.set()
        self.delay = delay  # seconds, each way
        self.overheard = bytearray() if overhear else None
        self._servers = [socket.create_server((address, port)) for port in ports]
        for server, port in zip(self._servers, ports, strict=True):
            threading.Thread(target=self._accept, args=(server, (target, port)), daemon=True).start()

    def close(self):
        for server in self._servers:
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            server.close()

    def _accept(self, server, target):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=(server.accept()[0], target), daemon=True).start()

    def _connect(self, near, target):
        with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
            for connection in (near, far):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        on_the_way = queue.Queue(1000)
        threading.Thread(target=self._read, args=(source, on_the_way), daemon=True).start()
        with contextlib.suppress(OSError):
            while True:
                due, data = on_the_way.get()
                time.sleep(max(0, due - time.monotonic()))
                self.is_open.wait()
                if not data:
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _read(self, source, on_the_way):
        with contextlib.suppress(OSError):
            while data := source.recv(2**18):
                if self.overheard is not None:
                    self.overheard += data
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put((0, b""))
