"""What users install: a wheel, a git URL or a clone, each in a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.demos import running_demo

ROOT = Path(__file__).parents[2]
EXTRAS_ONLY = ("fakeredis", "flower", "starlette", "uvicorn", "apprise", "pytest")

pytestmark = pytest.mark.timeout(900)


def run(*command, cwd, status=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "ROUNDSMAN_"))}
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it stands, uncommitted work included, in a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    run("git", *author, "commit", "-qm", "The checkout", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, so that is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    """Into a new environment, or the one that the folder has. Gives the place of its programs."""
    programs = folder / "venv" / "bin"
    if not programs.exists():
        run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(programs / "python", "-m", "pip", "install", "--quiet", "--no-compile", requirement, cwd=folder)
    return programs


def assert_the_demo_passes(programs, folder):
    with running_demo([programs / "roundsman", "demo"], folder, PYTHONPATH="") as demo:
        demo.read_until()
        assert (demo.wait(), demo.errors, demo.leftovers()) == (0, "", [])
    assert demo.said.count("\nok  ") == 6


def test_the_wheel_holds_every_file_of_the_package_and_no_other(repository, wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = repository / "src"
    assert held == {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    needed = ("py.typed", "store/ledger/claim.lua", "core/rules/screens/rules.toml", "web/static/index.html")
    assert held >= {f"roundsman/{name}" for name in needed}


def test_the_wheel_works_with_no_extras_and_its_demo_passes_with_the_extra(wheel, tmp_path):
    programs = install(wheel, tmp_path)
    absent = f"from importlib.util import find_spec; assert not any(map(find_spec, {EXTRAS_ONLY}))"
    public = "import kombu.transport.redis, roundsman; [getattr(roundsman, name) for name in dir(roundsman)]"
    run(programs / "python", "-c", f"{absent}; {public}", cwd=tmp_path)
    assert "Run the supervisor" in run(programs / "roundsman", "--help", cwd=tmp_path)
    assert (programs / "roundsman-hook").exists()
    assert "`demo` extra" in run(programs / "roundsman", "demo", "--keep", cwd=tmp_path, status=1)

    assert_the_demo_passes(install(f"{wheel}[demo]", tmp_path), tmp_path)


def test_the_demo_passes_from_a_git_url(repository, tmp_path):
    # An older pip refuses a URL with no host.
    url = repository.as_uri().replace("file://", "git+file://localhost")
    assert_the_demo_passes(install(f"roundsman[demo] @ {url}", tmp_path), tmp_path)


def test_ops_demo_sets_up_a_clone_from_anywhere_and_installs_again_only_after_a_change(repository, tmp_path):
    clone = tmp_path / "a clone"
    run("git", "clone", "-q", repository, clone, cwd=tmp_path)
    with running_demo([clone / "ops" / "demo"], tmp_path, PYTHONPATH="") as demo:
        demo.read_until()
        assert demo.wait() == 0
    assert "Installing" in demo.errors
    assert "Installing" not in run(clone / "ops" / "demo", "--help", cwd=tmp_path)

    with (clone / "pyproject.toml").open("a") as project:
        project.write("\n")
    assert "Installing" in run(clone / "ops" / "demo", "--help", cwd=tmp_path)
