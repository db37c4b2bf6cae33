"""Takes the integration tests from the sdist of the installed Celery, into a folder that git ignores."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import celery

from tests.support.fleet import ROOT


def fetch():
    """Return the folder of the tests. Celery's own source stays in the sdist, so that the installed one is tested."""
    name = f"celery-{celery.__version__}"
    home = ROOT / ".tools" / "celery-suite" / f"{name}-{sys.implementation.cache_tag}"
    if home.exists():
        return home
    print(f"Taking the integration tests from the sdist of {name}", flush=True)
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent) as folder:
        _pip("download", "--no-deps", "--no-binary", "celery", "--dest", folder, f"celery=={celery.__version__}")
        with tarfile.open(Path(folder, f"{name}.tar.gz")) as sdist:
            wanted = (f"{name}/t/", f"{name}/pyproject.toml")
            for member in sdist:
                if member.isfile() and member.name.startswith(wanted) and ".." not in Path(member.name).parts:
                    target = Path(folder, member.name)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(sdist.extractfile(member).read())
        # The tests' own tasks import it.
        _pip("install", "--target", str(Path(folder, name, "packages")), "pydantic>=2")
        shutil.move(Path(folder, name), home)
    return home


def _pip(command, *arguments):
    quiet = ["--quiet", "--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", command, *quiet, *arguments], check=True)
