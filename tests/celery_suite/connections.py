"""Celery's tests default to a broker and a Redis on the usual ports, which may be somebody's real ones."""

import socket
import sys

LOOPBACK = "127.0.0.1"


def allow_only(port, on_refusal):
    """From here on, this process and its forks can look up and reach no network address but that port on loopback."""

    def check(event, arguments):
        if event == "socket.getaddrinfo":
            address = arguments[:2]
        elif event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
            address = arguments[1][:2]
        else:
            return
        if (address[0], str(address[1])) != (LOOPBACK, str(port)):
            named = f"{address[0]}:{address[1]}"
            on_refusal(named)
            raise PermissionError(f"{named} is not the Redis that was started for these tests")

    sys.addaudithook(check)
