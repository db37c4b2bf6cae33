"""What `--keep` adds: Flower, the dashboard, and things to try."""

import os
import re
import shlex
import sys
import sysconfig
import webbrowser

from roundsman.demo.printer import Printer
from roundsman.demo.processes import DemoProcesses, Process, free_port

APP = "roundsman.demo.fleet"


class WebServers:
    """They start after the nodes, which Flower inspects once, and before the first task, which it must hear of."""

    def __init__(self, processes: DemoProcesses, redis_url: str) -> None:
        self._processes, self._redis_url, port = processes, redis_url, free_port()
        self._flower_url, self._dashboard_url = f"http://127.0.0.1:{port}", ""
        flower = ("-b", redis_url, "flower", "--address=127.0.0.1", f"--port={port}")
        self._flower = processes.start_module("flower", "celery", *flower)
        dashboard = ("dashboard", "--port", "0", "--flower", self._flower_url)
        self._dashboard = processes.start_module("dashboard", "roundsman", *dashboard)

    def wait_until_up(self, printer: Printer) -> None:
        self._processes.until(lambda: "Connected to" in self._flower.output(), "Flower to start")
        found = self._processes.until(lambda: re.search(r"is at (\S+)\n", self._dashboard.output()), "the dashboard")
        self._dashboard_url = found[1]
        self._print_urls(printer)
        # With no desktop, `webbrowser` would take over the terminal with a text browser.
        has_desktop = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if has_desktop and sys.stdout.isatty():
            webbrowser.open(self._dashboard_url)

    def print_things_to_try(self, printer: Printer, nodes: list[Process], dispatch_id: str) -> None:
        folder = self._processes.folder
        config, programs = shlex.quote(str(folder / "roundsman.toml")), shlex.quote(sysconfig.get_path("scripts"))
        self._print_urls(printer)
        printer.say(f"Logs       {folder}")
        printer.say("\nTo play, in another terminal:", "bold")
        for command in (
            f'export PATH={programs}:"$PATH"',
            f"export ROUNDSMAN_CONFIG={config} ROUNDSMAN_REDIS_URL={self._redis_url}",
            "roundsman status",
            f"roundsman show {dispatch_id}",
            f"celery -A {APP} call demo.hangs    # or demo.healthy, demo.loops, demo.crunch, demo.hopeless",
            *(f"kill -9 -{node.pid}    # {node.name}" for node in nodes),
        ):
            printer.say(f"  {command}")
        printer.say("\nCtrl-C ends it all.", "bold")

    def _print_urls(self, printer: Printer) -> None:
        printer.say(f"\nDashboard  {self._dashboard_url}\nFlower     {self._flower_url}")
