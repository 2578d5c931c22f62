"""Joins the connections of a listening socket to a port: `python relay.py DESCRIPTOR PORT`.

It runs in the sandbox's network with a socket of the host's, so connections can only go inwards.
It imports only the standard library, and ends when its input does.
"""

import os
import socket
import sys
from contextlib import suppress
from threading import Thread


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def join(client: socket.socket, port: int) -> None:
    with client:
        for address in "127.0.0.1", "::1":  # a server on "localhost" may have taken either
            with suppress(OSError), socket.create_connection((address, port)) as server:
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                inwards = Thread(target=copy, args=(client, server), daemon=True)
                inwards.start()
                copy(server, client)
                inwards.join()
                return


def serve(listener: socket.socket, port: int) -> None:
    while True:
        with suppress(OSError):
            Thread(target=join, args=(listener.accept()[0], port), daemon=True).start()


if __name__ == "__main__":
    descriptor, port = map(int, sys.argv[1:])
    Thread(target=serve, args=(socket.socket(fileno=descriptor), port), daemon=True).start()
    print(os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)
