"""Redis over a bare socket, for the hook, which cannot afford to import redis-py. It reads the same URLs.

`socket` and `urllib.parse` together would take a seventh of the hook's time, so this does without them too.
"""

import _socket
from collections.abc import Sequence
from typing import Any

from roundsman.errors import Unreachable

Command = Sequence[object]


class _Url:
    def __init__(self, url: str) -> None:
        self.scheme, _, rest = url.partition("://")
        rest, _, query = rest.partition("?")
        authority, slash, path = rest.partition("/")
        login, _, address = authority.rpartition("@")
        user, _, password = login.partition(":")
        host, colon, port = address.rpartition(":")
        if not colon or "]" in port:
            host, port = address, ""
        pairs = [pair.replace("+", " ").partition("=") for pair in query.split("&")]
        self.options = {name: _unquoted(value) for name, _, value in pairs}
        self.host = host.strip("[]") or "localhost"
        self.port = int(port or (26379 if self.scheme == "sentinel" else 6379))
        self.path = _unquoted(slash + path)
        self.user = _unquoted(user) or self.options.get("username")
        self.password = _unquoted(password) or self.options.get("password")
        named = self.options.get("db") or self.options.get("virtual_host")
        self.database = named or ("" if self.scheme == "unix" else path.strip("/"))


class BareRedis:
    """One connection. `transport` is Celery's `broker_transport_options`, which may describe the sentinels."""

    def __init__(self, url: str, timeout: float, transport: dict[str, Any] | None = None) -> None:
        urls = [_Url(part) for part in (url.split(";") if url.startswith("sentinel://") else [url])]
        first = urls[0]
        if first.scheme == "unix":
            self._socket = _connected(_socket.AF_UNIX, first.path, timeout)
        elif first.scheme == "sentinel":
            self._socket = _dial(*_find_master(urls, (transport or {}) | urls[-1].options, timeout), timeout)
        else:
            self._socket = _dial(first.host, first.port, timeout)
        if first.scheme == "rediss":
            self._socket = _secured(self._socket, first, timeout)
        self._unread = b""
        self._greeting = _login(first.user, first.password)
        if first.database not in ("", "0"):
            self._greeting.append(("SELECT", first.database))

    def send(self, *commands: Command) -> list[Any]:
        """Send the commands together, and return their replies."""
        queued, self._greeting = [*self._greeting, *commands], []
        self._socket.sendall(b"".join(map(_encoded, queued)))
        return [self._reply() for _ in queued][-len(commands) :]

    def close(self) -> None:
        self._socket.close()

    def _reply(self) -> Any:
        line = self._line()
        mark, rest = line[:1], line[1:]
        if mark in ("+", ":"):
            return rest
        if mark not in ("$", "*"):
            raise Unreachable(f"Redis answered: {rest:.100}")
        if rest == "-1":
            return None
        return self._line(int(rest)) if mark == "$" else [self._reply() for _ in range(int(rest))]

    def _line(self, shortest: int = 0) -> str:
        while (end := self._unread.find(b"\r\n", shortest)) < 0:
            if not (more := self._socket.recv(65536)):
                raise Unreachable("Redis closed the connection")
            self._unread += more
        line, self._unread = self._unread[:end], self._unread[end + 2 :]
        return line.decode(errors="replace")


def _unquoted(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text)


def _dial(host: str, port: int, timeout: float) -> _socket.socket:
    # As text, even an ASCII name would load the IDNA codec.
    *others, last = _socket.getaddrinfo(host.encode() if host.isascii() else host, port, 0, _socket.SOCK_STREAM)
    for family, *_, address in others:
        try:
            return _connected(family, address, timeout)
        except OSError:
            continue
    return _connected(last[0], last[-1], timeout)


def _connected(family: int, address: Any, timeout: float) -> _socket.socket:
    connection = _socket.socket(family)
    connection.settimeout(timeout)
    if error := connection.connect_ex(address):
        connection.close()
        raise OSError(error, "cannot connect to Redis")
    return connection


def _login(user: str | None, password: str | None) -> list[Command]:
    return [("AUTH", *([user] if user else []), password)] if password else []


def _encoded(command: Command) -> bytes:
    words = [str(word).encode(errors="replace") for word in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def _find_master(urls: list[_Url], options: dict[str, Any], timeout: float) -> tuple[str, int]:
    own = options.get("sentinel_kwargs", {})
    question = ("SENTINEL", "get-master-addr-by-name", options.get("master_name"))
    for url in urls:
        try:
            sentinel = BareRedis(f"redis://[{url.host}]:{url.port}", timeout / len(urls))
            try:
                found = sentinel.send(*_login(own.get("username"), own.get("password")), question)[-1]
            finally:
                sentinel.close()
        except (OSError, Unreachable):
            continue
        if found:
            return found[0], int(found[1])
    raise Unreachable("no sentinel named a master")


def _secured(plain: _socket.socket, url: _Url, timeout: float) -> _socket.socket:
    import socket
    import ssl

    options = url.options
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verifies = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_") != "none"
    context.check_hostname = verifies and options.get("ssl_check_hostname", "").lower() not in ("0", "false", "no")
    if not verifies:
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca_certs" in options or "ssl_ca_path" in options:
        context.load_verify_locations(options.get("ssl_ca_certs"), options.get("ssl_ca_path"))
    else:
        context.load_default_certs()
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password", ""))
    whole = socket.socket(fileno=plain.detach())
    whole.settimeout(timeout)
    return context.wrap_socket(whole, server_hostname=url.host)
