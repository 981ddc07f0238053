"""A TCP relay on loopback, whose link can stall or break."""

import contextlib
import socket
import struct
import threading


class Relay:
    """Passes connections on to a server, inside a `with` block."""

    def __init__(self, target):
        self._target = ("127.0.0.1", int(target.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets, self._clients = [self._listener], set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.resume()
        for each in self._sockets:
            _close(each, socket.SHUT_RDWR)

    def stall(self):
        """Hold back all bytes, both ways."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def reset_clients(self):
        """Reset the clients' side of each connection. The server's side stays open, and silent."""
        clients, self._clients = self._clients, set()
        for client in clients:
            with contextlib.suppress(OSError):
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            _close(client, socket.SHUT_RD)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._sockets += client, server
                self._clients.add(client)
                for source, target in ((client, server), (server, client)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(source, target), daemon=True).start()

    def _pass(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                target.sendall(data)
            if self._clients & {source, target}:
                target.shutdown(socket.SHUT_WR)


def _close(each, how):
    # Closing alone would not wake a thread that is reading.
    with contextlib.suppress(OSError):
        each.shutdown(how)
    each.close()
