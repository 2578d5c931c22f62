"""A TCP relay between a client and a test's own server, which can stall or cut connections."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Use it in a `with` block, and connect to `port` on loopback."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._flowing = threading.Event()
        self._flowing.set()
        self._fatal_request = None
        self._sockets = []
        self._pumps = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self.cut()
        self.resume()
        for pump in self._pumps:
            pump.join()
        for each in [self._listener, *self._sockets]:
            each.close()

    def stall(self):
        """Holds back everything in both directions, without hanging up, until `resume`."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut(self):
        """Hangs up the connections that are open now."""
        _hang_up(*self._sockets)

    def lose_answer_to(self, text):
        """Delivers the next request that holds `text`, and hangs up when the server answers."""
        self._fatal_request = text

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._server_port))
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                doomed = threading.Event()
                for route in ((client, server, doomed, True), (server, client, doomed, False)):
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._pumps.append(threading.Thread(target=self._pump, args=route, daemon=True))
                    self._pumps[-1].start()

    def _pump(self, source, target, doomed, carries_requests):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                if carries_requests and self._fatal_request and self._fatal_request in data:
                    self._fatal_request = None
                    doomed.set()
                elif not carries_requests and doomed.is_set():
                    break
                target.sendall(data)
        self._flowing.wait()
        _hang_up(source, target)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
