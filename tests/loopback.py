"""A guard for tests that use a cloud's client libraries."""

import socket


def keep_to_loopback(setattr):
    """Python's sockets then look up no name and reach no address but 127.0.0.1."""
    connect = socket.socket.connect
    look_up = socket.getaddrinfo

    def require_loopback(host):
        assert host == "127.0.0.1", f"Something tried to reach {host}."

    def guarded_connect(self, address):
        require_loopback(address[0])
        return connect(self, address)

    def guarded_look_up(host, *arguments, **options):
        require_loopback(host)
        return look_up(host, *arguments, **options)

    setattr(socket.socket, "connect", guarded_connect)
    setattr(socket, "getaddrinfo", guarded_look_up)
