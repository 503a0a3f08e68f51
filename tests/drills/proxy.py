"""A TCP proxy that can stop passing bytes, as a broken network does, without closing anything."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, address, target, ports):
        self.is_open = threading.Event()
        self.is_open.set()
        self._servers = [socket.create_server((address, port)) for port in ports]
        for server, port in zip(self._servers, ports, strict=True):
            threading.Thread(target=self._accept, args=(server, (target, port)), daemon=True).start()

    def close(self):
        for server in self._servers:
            server.close()

    def _accept(self, server, target):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=(server.accept()[0], target), daemon=True).start()

    def _connect(self, near, target):
        with near, contextlib.suppress(OSError), socket.create_connection(target) as far:
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                self.is_open.wait()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
