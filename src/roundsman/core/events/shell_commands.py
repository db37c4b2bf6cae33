"""Reads a shell command the way a person would. Standard library only: the hook imports this."""

import re
from collections.abc import Iterator
from itertools import pairwise

from roundsman.core.events.patterns import compiled
from roundsman.core.events.redaction import redact

READ_LIMIT = 8192
"""Characters of a command that are read."""
_MAX_NESTING = 4

_TOKEN = r"""#[^\n]*+|\d?>&\d|[\d&]?>>?|[;&|()\n<]|(?:"(?:[^"\\]|\\.)*+"?|'[^']*+'?|\\.|[^\s;&|()<>"'\\])++"""
_HEREDOC = r"""(?s)<<-?[ \t]*+\\?["']?([A-Za-z_]\w*+)["']?([^\n]*+)(?:.*?\n[ \t]*+\1(?!\w)|.*)"""
_SYNTAX = r"\[:\w++:\]|\[\^[^\]]{0,20}\]|\\[nt]\b|\d?>/dev/null"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHELLS = _names("sh bash zsh dash fish pwsh powershell")
_PREFIXES = _names(
    "sudo env time timeout gtimeout nice nohup stdbuf exec xargs xvfb-run npx pnpx bunx uvx cross-env dotenv "
    "do then else if while until ! {"
)
_LAUNCHERS = _names("uv poetry pipenv pdm hatch rye pixi conda mamba micromamba pipx coverage")
_EXECUTORS = _names("npm pnpm yarn bundle composer")
_CONTAINERS = _names("docker podman docker-compose")
_WITH_VERBS = _LAUNCHERS | _EXECUTORS | _CONTAINERS
_VALUED_OPTIONS = _names(
    "-u -n -k -C -f -w -e -p -v -F -W -X --with --python --project --directory --extra --group --package --prefix "
    "--filter --workspace --cwd --dir --name --env --from --signal --file --user --workdir"
)
_CHECKERS = _names(
    "pytest py.test unittest doctest nose2 nosetests tox nox behave mypy pyright basedpyright pyre pylint flake8 "
    "pyflakes pycodestyle bandit lint-imports jest vitest mocha ava jasmine karma eslint tsc vue-tsc stylelint oxlint "
    "svelte-check rspec rubocop phpunit pest phpstan psalm golangci-lint staticcheck gotestsum ctest clang-tidy "
    "cppcheck shellcheck hadolint yamllint markdownlint actionlint tflint swiftlint ktlint bats prove"
)
_FORMATTERS = _names("black isort prettier rustfmt ruff cargo terraform dotnet")
_SUBCOMMANDS = {
    "go": "test vet", "cargo": "test t check clippy nextest", "ruff": "check", "ty": "check", "biome": "check lint ci",
    "deno": "test lint check", "dotnet": "test", "swift": "test", "mix": "test credo dialyzer", "zig": "test",
    "dart": "test analyze", "flutter": "test analyze", "bazel": "test", "playwright": "test", "cypress": "run",
    "pre-commit": "run", "terraform": "validate", "manage.py": "test check", "django-admin": "test check",
    "setup.py": "test", "rails": "test", "artisan": "test", "ng": "test lint", "next": "lint", "stack": "test",
    "cabal": "test", "meson": "test", "lein": "test", "helm": "lint",
}  # fmt: skip
_SCRIPT_RUNNERS = _names("npm pnpm yarn bun composer turbo nx lerna hatch rye")
_BUILD_TOOLS = _names("make gmake just task rake gradle gradlew mvn mvnw sbt ninja ant xcodebuild")
_CHECK_NAME = (
    r"(?:.*:|run[-_]?|unit[-_]|integration[-_])?(?:tests?|lint|check|type-?check|verify|spec|e2e)(?:[-_:.].*)?"
)
_GRADLE_CHECK = r"(?:.*:)?(?:test|lint)[A-Z]\w*|(?!compile|assemble)\w+(?:Test|Check)"
_DOES_NOT_CHECK = _names("--version --help --init")
_WAITING = _names("wait watch --wait --watch")
_PLUMBING = _names("true false sudo xargs rm mkdir cat tr sed awk paste column sort uniq wc head tail tee echo")
_LOOKING = _names(
    "find grep egrep fgrep rg ls tree cat tac head tail wc sort uniq cut tr awk sed paste column nl rev comm diff cmp "
    "fold join jq echo printf seq bc expr stat file du df ps pstree uname hostname whoami id who which pwd basename "
    "dirname realpath readlink md5sum sha1sum sha256sum cksum od xxd hexdump strings base64 dig nslookup host ping "
    "date cal free uptime lsof lscpu nproc netstat ss zcat zgrep less locate whereis getent printenv type groups "
    "cd true : test [ [[ for read done fi"
)
"""Programs that change nothing, unless their output is redirected or they are told to edit in place."""
_RUNS_ANOTHER = ("-exec", "-execdir", "-ok")
_VALUE = r"(?:[\w./:@%+=~,*-]|[^\x00-\x7f])++"


class Command:
    """A command line, split into the simple commands it runs. Bad quoting is read as far as it goes."""

    def __init__(self, text: str, nesting: int = 0) -> None:
        # The cut falls between words, since half a secret may no longer look like one.
        self.text = text if len(text) <= READ_LIMIT else text[: text.rfind(" ", 0, READ_LIMIT) + 1]
        self.edits = len(text) > READ_LIMIT
        """It carries text into a file or an interpreter, so that any change to it may matter."""
        self.parts: list[list[str]] = []
        """The words of each simple command, without prefixes such as `timeout 60` or `uv run`."""
        for words in self._split():
            self._add(_unwrapped(words), nesting)

    def _split(self) -> Iterator[list[str]]:
        text = self.text.replace("\\\n", " ")
        if "<<" in text:
            self.edits = True
            text = compiled(_HEREDOC).sub(r"\2", text)
        words: list[str] = []
        redirected = False
        for token in compiled(_TOKEN).findall(text):
            if token in ";&|()\n":
                yield words
                words = []
            elif token.lstrip("&0123456789") in (">", ">>"):
                redirected = True
            elif redirected:
                self.edits |= token != "/dev/null"
                redirected = False
            elif token[0] != "#" and ">&" not in token[:3]:
                words.append(token[1:-1] if token[0] in "\"'" and token[-1] == token[0] else token)
        yield words

    def _add(self, words: list[str], nesting: int) -> None:
        if not words:
            return
        program = _program(words[0])
        if program in _SHELLS and len(words) > 2 and words[-2].endswith(("c", "Command")) and nesting < _MAX_NESTING:
            inner = Command(words[-1], nesting + 1)
            self.edits |= inner.edits
            self.parts += inner.parts
        else:
            in_place = program in ("sed", "perl") and any(word.startswith(("-i", "-pi")) for word in words)
            self.edits |= in_place or program in ("tee", "patch", "apply_patch")
            self.parts.append(words)

    def verifies(self) -> bool:
        """Whether it runs tests, a linter or a type checker."""
        return any(map(_verifies, self.parts))

    def sleeps(self) -> bool:
        """Whether it waits on purpose."""
        return any(map(_sleeps, self.parts))

    def only_looks(self) -> bool:
        """Whether it is known to change nothing, so that its output is all that comes of it."""
        return bool(self.parts) and not self.edits and all(map(_only_looks, self.parts))

    def program(self) -> str:
        """The first that it runs, after any change of directory."""
        return next((name for words in self.parts if (name := _program(words[0])) != "cd"), "")

    def form(self) -> str:
        """Its programs, flags and punctuation: what stays the same when it is run on the next item of a batch."""
        return " | ".join(" ".join([words[0], *map(_form_of, words[1:])]) for words in self.parts)

    def operands(self) -> list[str]:
        """What it acts on, in order: its words without short flags, quoting, punctuation or plumbing."""
        kept: list[str] = []
        for words in self.parts:
            before = ""
            for word in words:
                is_plumbing = word in _PLUMBING and before in ("", "-exec")
                is_flag = word[:1] == "-" and (word[1:].isalpha() or word == "-print0")
                if not is_plumbing and not is_flag:
                    kept.append(word)
                before = word
        return compiled(r"-?\d++|\w++").findall(compiled(_SYNTAX).sub(" ", " ".join(kept)))

    def headline(self) -> str:
        """Its first line, without secrets or the text it carries: documents, messages, prompts, what it echoes."""
        text = self.text.strip().replace("\\\n", " ")
        if wrapped := compiled(r"""(?s)(?:\S*/)?(?:ba|z|da)?sh -l?c (["'])(.*)\1$""").match(text):
            text = wrapped[2]
        text = compiled(r""""(?:[^"\\]|\\.)*+"?|'[^']*+'?""").sub(_without_prose, redact(text))
        line, more, _ = text.partition("\n")
        line, document, _ = line.partition("<<")
        if "echo" in line or "printf" in line:
            line = compiled(r"""\b(echo|printf) (?:"[^"]*+"|'[^']*+'|[^|>;&])++([|>]?)""").sub(_without_echoed, line)
        return " ".join(line.split()) + (" …" if more or document else "")


def without_values(text: str) -> str:
    """The punctuation of a text, with a mark for each run of words, names and numbers."""
    return compiled(rf"{_VALUE}(?:\s++{_VALUE})*+").sub("_", text)


def _form_of(word: str) -> str:
    return word.partition("=")[0].rstrip("0123456789") if word.startswith("-") else without_values(word)


def _only_looks(words: list[str]) -> bool:
    run_by_it = [word for before, word in pairwise(words) if before in _RUNS_ANOTHER]
    return "-delete" not in words and all(_program(word) in _LOOKING for word in (words[0], *run_by_it))


def _without_prose(quoted: re.Match[str]) -> str:
    is_prose = "\n" in quoted[0] or len(quoted[0].split()) > 3
    return f"{quoted[0][0]}…{quoted[0][0]}" if is_prose else quoted[0]


def _without_echoed(echo: re.Match[str]) -> str:
    return f"{echo[1]} … {echo[2]}" if echo[2] else echo[0]


def _program(word: str) -> str:
    return word.rpartition("/")[2].lower().removesuffix(".exe")


def _past_options(words: list[str]) -> list[str]:
    index = 0
    while index < len(words) and words[index].startswith(("-", "+")):
        index += 2 if words[index] in _VALUED_OPTIONS else 1
    return words[index:]


def _unwrapped(words: list[str]) -> list[str]:
    """Strips whatever only launches the real program."""
    for _ in range(16):
        inner = _launched(words) if words else None
        if inner is None:
            break
        words = inner
    return words


def _launched(words: list[str]) -> list[str] | None:
    program, rest = _program(words[0]), words[1:]
    name, assigns, _ = words[0].partition("=")
    if assigns and name.isidentifier():
        return rest
    if program in _PREFIXES:
        rest = _past_options(rest)
        return rest[1:] if program.endswith("timeout") else rest
    if program.rstrip("0123456789.") in ("python", "py", "pypy", "php") and "-c" not in rest:
        return _past_options([word for word in rest if word not in ("-u", "-v")]) or None
    if program in _SHELLS and rest and not rest[0].startswith("-"):
        return rest
    if program not in _WITH_VERBS:
        return None
    verb, *after = _past_options(rest) or [""]
    if program in _CONTAINERS and verb in ("exec", "run"):
        return _past_options(after)[1:] or None
    if program == "docker" and verb == "compose":
        return ["docker-compose", *after]
    launches = (program in _LAUNCHERS and verb == "run") or (program in _EXECUTORS and verb in ("exec", "dlx"))
    # `pdm run lint` names a script of the project, as `npm run lint` does.
    rest = _past_options(after)
    return (["npm", *rest] if rest[:1] in (["test"], ["lint"], ["typecheck"]) else rest) if launches else None


def _sleeps(words: list[str]) -> bool:
    return _program(words[0]) in ("sleep", "start-sleep") or not _WAITING.isdisjoint(words[:4])


def _verifies(words: list[str]) -> bool:
    program, arguments = _program(words[0]), words[1:]
    if not _DOES_NOT_CHECK.isdisjoint(arguments):
        return False
    verb, *after = _past_options(arguments) or [""]
    if program in _CHECKERS or verb in _SUBCOMMANDS.get(program, "").split():
        return True
    if program in _SCRIPT_RUNNERS:
        if verb == "workspace":
            verb, *after = after[1:] or [""]
        script = (_past_options(after) or [""])[0] if verb in ("run", "run-script") else verb
        return script == "t" or script in _CHECKERS or bool(compiled(_CHECK_NAME).fullmatch(script))
    if program in _BUILD_TOOLS:
        targets = [word for before, word in zip(words, arguments, strict=False) if before not in ("-x", "-C", "-f")]
        return any(compiled(f"{_CHECK_NAME}|{_GRADLE_CHECK}").fullmatch(target) for target in targets)
    if program in _FORMATTERS:
        return bool({"--check", "--check-only", "-check", "--verify-no-changes"} & set(arguments))
    if program == "node":
        return "--test" in arguments
    # A project's own script. Bare `test` and `/bin/test` are the shell's, and check_status.sh checks no code.
    is_script = "." in program or ("/" in words[0] and not words[0].startswith("/"))
    return is_script and not program.startswith(("check_", "check-")) and bool(compiled(_CHECK_NAME).fullmatch(program))
