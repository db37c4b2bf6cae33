"""Errors that people see. Each message is one line that names the cause and the fix."""


class RoundsmanError(Exception):
    """Something that the person running Roundsman can put right."""

    # Result backends rebuild an exception from its module, name and args, and look only among the modules that are
    # loaded. So each public class names the package itself.
    __module__ = "roundsman"


class SettingsError(RoundsmanError, ValueError):
    """A setting is unknown or has a value that cannot be used."""


class BadInput(RoundsmanError, ValueError):
    """An event, a file or an argument cannot be read."""


class Unreachable(RoundsmanError):
    """Redis, the broker or the supervisor did not answer."""


class UnknownDispatch(RoundsmanError, LookupError):
    """No dispatch has that id."""

    @classmethod
    def of(cls, dispatch_id: str) -> "UnknownDispatch":
        return cls(f"no dispatch has the id {dispatch_id!r:.100}; `roundsman status` lists those on record")


class AgentError(RoundsmanError):
    """An agent CLI gave no answer.

    `reason` is `missing`, `logged_out`, `usage_limit`, `context_full`, `loop`, `unavailable`, `crashed`, `no_session`,
    `hook` or `failed`.
    """

    __module__ = "roundsman"

    def __init__(
        self, message: str, reason: str = "failed", session_id: str | None = None, resets_at: float | None = None
    ) -> None:
        super().__init__(message, reason, session_id, resets_at)
        self.reason = reason
        self.session_id = session_id
        self.resets_at = resets_at

    def __str__(self) -> str:
        return str(self.args[0])


class CommandError(RoundsmanError):
    """A program could not be started, or exited with a status other than 0."""

    __module__ = "roundsman"

    returncode: int | None = None
    stdout = ""
    stderr = ""
    """These three stay in the process that ran it: a result backend stores the message alone."""


class DispatchFailed(Exception):
    """What the waiters of a dispatch receive once it has failed for good.

    `reason` is the verdict's (`lost`, `inactivity`, ...), or `failed`, `stopped` or `cancelled` when an operator
    ended it.
    """

    __module__ = "roundsman"

    def __init__(self, message: str, reason: str | None = None, dispatch_id: str | None = None) -> None:
        super().__init__(message, reason, dispatch_id)
        self.reason = reason
        self.dispatch_id = dispatch_id

    def __str__(self) -> str:
        return str(self.args[0])
