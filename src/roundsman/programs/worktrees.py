"""A git worktree and branch for one run, so that many agents can work on one repository."""

from pathlib import Path
from typing import Self

import msgspec

from roundsman.errors import BadInput
from roundsman.node.context import host_name
from roundsman.node.transcripts import state_folder
from roundsman.programs.command import run_command
from roundsman.programs.locks import alone_with
from roundsman.settings import Settings

_BASE = "roundsman-base"
"""A file among the worktree's own git files. It names the commit that it began at, and is written last."""


class Worktree(msgspec.Struct):
    """It is noted in a file beside its folder, which outlasts the folder, so that a reply can make it again."""

    repository: str
    folder: str
    branch: str
    workspace: str
    """Its counterpart of the folder that the run was given."""

    @classmethod
    def plan(cls, settings: Settings, cwd: str, label: str) -> Self:
        found = run_command(
            ["git", "rev-parse", "--show-toplevel", "--show-prefix", "HEAD"],
            cwd=cwd,
            input="",
            check=False,
            watch=False,
        )
        if found.returncode:
            why = " ".join(found.stderr.strip().splitlines()[:1])
            raise BadInput(f"--worktree needs a git repository with a commit at {cwd} on {host_name()} ({why})")
        top, prefix, _ = found.stdout.split("\n", 2)
        folder = state_folder(settings, "worktrees") / label
        return cls(top, str(folder), f"roundsman/{label}", str(folder / prefix))

    @classmethod
    def around(cls, settings: Settings, cwd: str) -> Self | None:
        home = state_folder(settings, "worktrees")
        if not Path(cwd).parent.is_relative_to(home):
            return None
        note = home / f"{Path(cwd).relative_to(home).parts[0]}.json"
        return msgspec.json.decode(note.read_bytes(), type=cls) if note.exists() else None

    def make(self, settings: Settings) -> None:
        """Unless it is there already. Git cannot add two worktrees to one repository at once."""
        with alone_with(settings, self.repository):
            if not Path(self.folder).exists():
                Path(self.folder).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                Path(f"{self.folder}.json").write_bytes(msgspec.json.encode(self))
                # Someone may have removed the folder, and kept the branch.
                kept = _git(self.repository, "branch", "--list", self.branch)
                start = ["--force", self.folder, self.branch] if kept else ["-b", self.branch, self.folder]
                _git(self.repository, "worktree", "add", *start)
                self._base_file().write_text("" if kept else _git(self.folder, "rev-parse", "HEAD"))
            elif not self._base_file().exists():
                raise BadInput(
                    f"the worktree {self.folder} was left half made; remove it with `git worktree remove -f -f`, "
                    "and requeue the run"
                )
        Path(self.workspace).mkdir(parents=True, exist_ok=True)

    def remove_if_untouched(self, settings: Settings) -> bool:
        """A commit is a change, and so is any file, even one that git ignores."""
        with alone_with(settings, self.repository):
            commits = set(_git(self.folder, "log", "--walk-reflogs", "--format=%H", "HEAD").split())
            commits.add(_git(self.folder, "rev-parse", "HEAD"))
            on_branch = _git(self.folder, "branch", "--show-current") == self.branch
            files = _git(self.folder, "status", "--porcelain", "--ignored", "--untracked-files=all")
            unseen = self._has_files_in_submodules() or self._has_files_assumed_unchanged()
            if files or unseen or not on_branch or commits != {self._base_file().read_text()}:
                return False
            _git(self.repository, "worktree", "remove", self.folder)
            _git(self.repository, "branch", "-D", self.branch)
            return True

    def _has_files_in_submodules(self) -> bool:
        """Their folders begin empty, and git does not look into one until it is checked out."""
        entries = _git(self.folder, "ls-tree", "-r", "-d", "-z", "HEAD").split("\0")
        folders = (Path(self.folder, each.partition("\t")[2]) for each in entries if each.startswith("160000 "))
        return any(any(folder.iterdir()) for folder in folders)

    def _has_files_assumed_unchanged(self) -> bool:
        """Those that git has been told not to look at. A sparse checkout marks the files that it leaves out so too."""
        entries = filter(None, _git(self.folder, "ls-files", "-v", "-z").split("\0"))
        return any(Path(self.folder, each[2:]).exists() for each in entries if each[0] != "H")

    def _base_file(self) -> Path:
        return Path(_git(self.folder, "rev-parse", "--absolute-git-dir"), _BASE)


def _git(folder: str, *words: str) -> str:
    return run_command(["git", *words], cwd=folder, input="", watch=False).stdout.strip()
