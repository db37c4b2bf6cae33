"""The test fleet's app, on a host that is short of room."""

import os
import tempfile

from roundsman.node import slots
from tests.support.tasks import app
from tests.support.tasks.kit import RERUN, attempt, task

__all__ = ["app"]

# Python itself would pass over a TMPDIR that is full, and take the next folder that it knows of.
tempfile.tempdir = os.environ["TMPDIR"]
if count := os.environ.get("FLEET_SLOTS"):
    slots._SLOTS = int(count)


@task("replaces_its_process", roundsman=RERUN)
def replaces_its_process():
    if attempt() == 1:
        os._exit(1)


@task("fills_the_folder")
def fills_the_folder():
    with open(f"{tempfile.tempdir}/filling", "wb", buffering=0) as file:  # noqa: PTH123
        return file.write(bytes(1 << 20))
