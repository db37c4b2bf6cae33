"""Release 1, from the repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.fleet import ROOT

COMMIT = "0969449"


def install(folder):
    """The variables under which a process imports it in place of this release."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the history with commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join([str(folder / "src"), str(ROOT)]), "FLEET_RELEASE_1": "1"}
