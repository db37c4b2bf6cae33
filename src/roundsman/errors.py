"""Errors that people see. Each message is one line that names the cause and the fix."""


class RoundsmanError(Exception):
    """Something that the person running Roundsman can put right."""


class SettingsError(RoundsmanError, ValueError):
    """A setting is unknown or has a value that cannot be used."""


class BadInput(RoundsmanError, ValueError):
    """An event, a file or an argument cannot be read."""


class Unreachable(RoundsmanError):
    """Redis, the broker or the supervisor did not answer."""


class UnknownDispatch(RoundsmanError, LookupError):
    """No dispatch has that id."""


class DispatchFailed(Exception):
    """What the waiters of a dispatch receive once it has failed for good.

    `reason` is the verdict's (`lost`, `inactivity`, ...), or `failed`, `stopped` or `cancelled` when an operator
    ended it.
    """

    # Result backends rebuild an exception from its module, name and args.
    __module__ = "roundsman"

    def __init__(self, message: str, reason: str | None = None, dispatch_id: str | None = None) -> None:
        super().__init__(message, reason, dispatch_id)
        self.reason = reason
        self.dispatch_id = dispatch_id

    def __str__(self) -> str:
        return str(self.args[0])
