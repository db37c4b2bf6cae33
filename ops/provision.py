"""Finds a program that the demo or the tests need, or installs it where that takes no password.

No service is ever started. It imports only the standard library, since the `ops` scripts run it before there is an
environment: `python ops/provision.py NAME` prints the program's path, or exits with 1.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

_LONGEST_INSTALL = 600
_CONDAS = ("micromamba", "mamba", "conda")
_MANAGERS = {
    "apt-get": ("install", "-y", "--no-install-recommends"),
    "dnf": ("install", "-y"),
    "zypper": ("--non-interactive", "install"),
    "pacman": ("-S", "--noconfirm", "--needed"),
    "apk": ("add",),
    "brew": ("install",),
}


class Need(NamedTuple):
    programs: tuple[str, ...]
    """Any one of them will do."""
    conda: str | None
    packages: tuple[str, ...]
    """Names under which a system may have it, to be tried in turn."""
    debian: str


NEEDS = {
    # Debian's redis-server package is a service around the program in redis-tools, and would start that service.
    "redis": Need(("redis-server", "valkey-server"), "redis-server", ("redis", "valkey"), "redis-tools"),
    "tmux": Need(("tmux",), "tmux", ("tmux",), "tmux"),
    "git": Need(("git",), "git", ("git",), "git"),
    "npm": Need(("npm",), "nodejs", ("npm", "node"), "npm"),
    "ip": Need(("ip",), None, ("iproute2", "iproute"), "iproute2"),
    "chromium": Need(("chromium", "chromium-browser", "google-chrome"), None, ("chromium",), "chromium"),
}

Say = Callable[[str], object]


def provide(name: str, say: Say) -> str | None:
    """The path of the program, or None if it is missing and cannot be installed."""
    need, home = NEEDS[name], _cache() / name
    if found := _find(need, home):
        return found
    for source, commands in _ways(need, home):
        say(f"No {need.programs[0]} is on PATH, so installing {source}.")
        if _run(commands, say) and (found := _find(need, home) or _link_debians_server(need, home)):
            return found
    return None


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roundsman"


def _find(need: Need, home: Path) -> str | None:
    places = (None, str(home / "bin"))
    return next(filter(None, (shutil.which(each, path=place) for place in places for each in need.programs)), None)


def _ways(need: Need, home: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """conda-forge comes first, since it changes nothing outside one folder."""
    conda = next(filter(shutil.which, _CONDAS), None)
    if conda and need.conda:
        create = [conda, "create", "-y", "-p", str(home), "--override-channels", "-c", "conda-forge", need.conda]
        yield f"{need.conda} from conda-forge into {home}", [create]
    for manager in filter(shutil.which, _MANAGERS):
        for package in [need.debian] if manager == "apt-get" else need.packages:
            if commands := _system_install(manager, package):
                yield f"the system package {package} with {manager}", commands


def _system_install(manager: str, package: str) -> list[list[str]]:
    """No commands where they would need a password."""
    root: list[str] = []
    if manager != "brew" and os.geteuid() != 0:
        root = ["sudo", "-n"]
        if not shutil.which("sudo") or not _run([[*root, "true"]], lambda _: None):
            return []
    install = [*root, manager, *_MANAGERS[manager], package]
    return [[*root, manager, "update"], install] if manager == "apt-get" else [install]


def _run(commands: list[list[str]], say: Say) -> bool:
    """Only the last must succeed: one broken source fails an update, and need not fail the install."""
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    complaint = None
    for command in commands:
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=_LONGEST_INSTALL
            )
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            complaint = (last_line or f"exit status {done.returncode}") if done.returncode else None
        except (OSError, subprocess.TimeoutExpired) as error:
            complaint = str(error)
    if complaint:
        say(f"That failed: {complaint}")
    return complaint is None


def _link_debians_server(need: Need, home: Path) -> str | None:
    """Redis's server and its file checker are one program, which goes by the name that it is called under."""
    checker = shutil.which("redis-check-rdb") if need is NEEDS["redis"] else None
    if checker is None:
        return None
    link = home / "bin" / "redis-server"
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(checker)
    except OSError:
        return None
    return str(link)


def _main(name: str) -> int:
    def say(text: str) -> None:
        print(text, file=sys.stderr)

    if name == "venv":
        # Debian and Ubuntu ship this part of the standard library in a package of its own.
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-venv"
        commands = _system_install("apt-get", package) if shutil.which("apt-get") else []
        if commands:
            say(f"This Python cannot make environments, so installing the system package {package} with apt-get.")
        return 0 if commands and _run(commands, say) else 1
    if found := provide(name, say):
        print(found)
    return 0 if found else 1


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
