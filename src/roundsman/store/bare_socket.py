"""Redis over a bare socket, for the hook, which cannot afford to import redis-py. It reads the same URLs.

`socket` and `urllib.parse` together would take a seventh of the hook's time, so this does without them too.
"""

import _socket
from collections.abc import Sequence
from typing import Any

from roundsman.errors import Unreachable
from roundsman.store.keys import NAME_THE_CLUSTER, is_cluster

Command = Sequence[object]


class Url:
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
        self.user = _unquoted(user) or None
        self.password = _unquoted(password) or None
        named = self.options.get("db") or self.options.get("virtual_host")
        self.database = named or ("" if self.scheme == "unix" else path.strip("/"))

    @property
    def tls(self) -> dict[str, Any] | None:
        """Its options for TLS, or None without TLS."""
        given = {name: text for name, text in self.options.items() if name.startswith("ssl_") and text}
        return given if self.scheme.startswith("rediss") or (given and self.scheme == "sentinel") else None

    @property
    def greeting(self) -> list[Command]:
        select: list[Command] = [] if self.database in ("", "0") else [("SELECT", self.database)]
        return _login(self.user, self.password) + select


def read_urls(url: str) -> list[Url]:
    """One for each server that is listed. The first has the options of all."""
    urls = [Url(part) for part in (url.split(";") if url.startswith("sentinel://") or is_cluster(url) else [url])]
    for later in urls[1:]:
        urls[0].options |= later.options
    urls[0].user = urls[0].user or urls[0].options.get("username")
    urls[0].password = urls[0].password or urls[0].options.get("password")
    return urls


class Redirection:
    """A cluster's `MOVED` or `ASK`. A node that does not know its peers' public names leaves the host out."""

    def __init__(self, reply: str, asked_host: str) -> None:
        code, _, address = reply.split(" ")
        host, _, port = address.rpartition(":")
        self.asks, self.host, self.port = code == "ASK", host or asked_host, int(port)


class BareConnection:
    """`greeting` goes ahead of the first commands."""

    def __init__(self, connected: _socket.socket, host: str, greeting: list[Command]) -> None:
        self._socket, self._host, self._greeting = connected, host, greeting
        self._unread = b""

    def send(self, *commands: Command) -> list[Any]:
        """Send the commands together, and return their replies."""
        replies = self.exchange(*commands)
        if any(isinstance(reply, Redirection) for reply in replies):
            raise Unreachable(f"Redis is a cluster; {NAME_THE_CLUSTER}")
        return replies

    def exchange(self, *commands: Command) -> list[Any]:
        """As `send`, but a reply may be a `Redirection`."""
        queued, self._greeting = [*self._greeting, *commands], []
        self._socket.sendall(b"".join(map(_encoded, queued)))
        return [self._reply() for _ in queued][-len(commands) :]

    def set_timeout(self, timeout: float) -> None:
        self._socket.settimeout(timeout)

    def close(self) -> None:
        self._socket.close()

    def _reply(self) -> Any:
        line = self._line()
        mark, rest = line[:1], line[1:]
        if mark in ("+", ":"):
            return rest
        if line.startswith(("-MOVED ", "-ASK ")):
            return Redirection(rest, self._host)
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


def connect(url: str, timeout: float, transport: dict[str, Any] | None = None) -> BareConnection:
    """To any Redis but a cluster. `transport` is Celery's `broker_transport_options`, which may describe sentinels."""
    urls = read_urls(url)
    first = urls[0]
    if first.scheme == "unix":
        return BareConnection(_connected(_socket.AF_UNIX, first.path, timeout), "", first.greeting)
    if first.scheme == "sentinel":
        return connect_to(first, *_find_master(urls, (transport or {}) | first.options, timeout), timeout)
    return connect_to(first, first.host, first.port, timeout)


def connect_to(url: Url, host: str, port: int, timeout: float) -> BareConnection:
    """With the login, database and TLS of `url`."""
    return BareConnection(_secured(_dial(host, port, timeout), host, url.tls), host, url.greeting)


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


def _find_master(urls: list[Url], options: dict[str, Any], timeout: float) -> tuple[str, int]:
    own = options.get("sentinel_kwargs", {})
    tls = (urls[0].tls or {}) | own if own.get("ssl", urls[0].tls is not None) else None
    question = ("SENTINEL", "get-master-addr-by-name", options.get("master_name"))
    why = "none knows its name"
    for url in urls:
        try:
            connected = _secured(_dial(url.host, url.port, timeout / len(urls)), url.host, tls)
            sentinel = BareConnection(connected, url.host, _login(own.get("username"), own.get("password")))
            try:
                found = sentinel.send(question)[0]
            finally:
                sentinel.close()
        except (OSError, Unreachable) as error:
            why = str(error)
            continue
        if found:
            return found[0], int(found[1])
    raise Unreachable(f"no sentinel named a master: {why}")


def _secured(plain: _socket.socket, host: str, options: dict[str, Any] | None) -> _socket.socket:
    if options is None:
        return plain
    import socket
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verifies = str(options.get("ssl_cert_reqs", "required")).lower().removeprefix("cert_") not in ("none", "0")
    context.check_hostname = verifies and str(options.get("ssl_check_hostname")).lower() not in ("0", "false", "no")
    if not verifies:
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca_certs" in options or "ssl_ca_path" in options:
        context.load_verify_locations(options.get("ssl_ca_certs"), options.get("ssl_ca_path"))
    else:
        context.load_default_certs()
    if "ssl_certfile" in options:
        context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password", ""))
    timeout = plain.gettimeout()
    whole = socket.socket(fileno=plain.detach())
    whole.settimeout(timeout)
    return context.wrap_socket(whole, server_hostname=host)
