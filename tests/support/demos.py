"""Runs `roundsman demo` as a user would, and looks for what it leaves behind."""

import os
import subprocess
from contextlib import contextmanager, suppress

import psutil

from tests.support.fleet import is_running
from tests.support.waiting import until


class Demo:
    def __init__(self, command, folder, env):
        self.temp, self._log, self.family = folder / "temp", folder / "demo.log", set()
        self.temp.mkdir()
        env = os.environ | {"TMPDIR": str(self.temp), "XDG_CACHE_HOME": str(folder / "cache"), **env}
        with self._log.open("wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            self.popen = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **options)
        self.said = ""

    def read_until(self, text=None):
        """With no text, to the end."""
        for line in self.popen.stdout:
            self.said += line
            self._note_family()
            if text and text in line:
                return
        assert text is None, f"it never said {text!r}:\n{self.said}{self.errors}"

    def wait(self):
        until(lambda: self._note_family() or self.popen.poll() is not None, "the demo to end", timeout=170)
        return self.popen.returncode

    @property
    def errors(self):
        return self._log.read_text()

    def leftovers(self):
        return [*(each for each in self.family if each.is_running() and is_running(each.pid)), *self.temp.iterdir()]

    def _note_family(self):
        with suppress(psutil.Error):
            if self.popen.poll() is None:
                self.family.update(psutil.Process(self.popen.pid).children(recursive=True))


@contextmanager
def running_demo(command, folder, **env):
    demo = Demo(command, folder, env)
    try:
        yield demo
    finally:
        demo.popen.terminate()
        demo.popen.wait()
        demo.popen.stdout.close()
        print(demo.said, demo.errors)
