"""Every setting and its default. The sidecar imports this module, so it leaves pydantic to the two beside it."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct, field

from roundsman.core.rules.policy import Options, Rulebook

CONFIG_VARIABLE = "ROUNDSMAN_CONFIG"
HOUR = 3600.0

Duration = Annotated[float, "duration"]
Count = Annotated[int, "count"]
Fraction = Annotated[float, "fraction"]
Size = Annotated[int | Literal["auto"], "size"]


class Section(Struct, kw_only=True):
    """A table of the file. Its fields are its settings."""


class Brake(Section):
    """Holds recoveries back when so much is stuck at once that the cause is likely shared."""

    fraction: Fraction = 0.5
    minimum: Count = 10
    trials: Count = 3


class Retention(Section):
    events: Duration = 24 * HOUR
    max_events: Count = 1_000_000
    max_changes: Count = 100_000
    ended: Duration = 24 * HOUR
    """How long an ended dispatch stays in fleet state, and a failed one can be requeued."""
    sessions: Duration = 24 * HOUR
    history: Duration = 30 * 24 * HOUR
    max_history: Count = 1_000_000
    max_memory: Size = "auto"
    """In bytes, for all that is kept of ended work."""
    transcripts: Duration = 7 * 24 * HOUR


class Notices(Section):
    webhooks: list[str] = []
    apprise: list[str] = []
    resolved: bool = False
    """Also say when an alarm is cleared."""
    retry_for: Duration = 24 * HOUR
    report: str | None = None
    """When the report is sent: a cron line, or an interval."""
    timezone: str = "UTC"
    """Of that cron line."""


class Orca(Section):
    executable: str = "orca"
    coordinator: str | None = None
    """Handle of the terminal that is bound to the Orca run; retries must come from it."""


class Settings(Section):
    redis_url: str = "redis://localhost:6379/0"
    broker_url: str | None = None
    namespace: str = "roundsman"
    before_requeue: str | None = None
    restart_commands: list[str] | None = None
    """All that a watch may be restarted with. None allows any."""
    stale_after: Duration = 900.0
    lateness: Duration = 900.0
    screen_rules: list[str] = []
    show_rounds: bool = True
    """Whether Flower is told of some routine probes and checks."""
    transcripts: bool = True
    """Whether a node keeps what its agents say and do."""
    state_folder: str | None = None
    """Where a node keeps transcripts and worktrees."""
    celery: dict[str, Any] = {}
    defaults: Annotated[Options, "options"] = {}
    tasks: dict[str, Options] = {}
    brake: Brake = field(default_factory=Brake)
    retention: Retention = field(default_factory=Retention)
    notices: Notices = field(default_factory=Notices)
    orca: Orca = field(default_factory=Orca)

    @property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.defaults, self.tasks)


def config_path(path: str | Path | None = None) -> Path | None:
    """The file that settings come from, if there is one."""
    named = path or os.environ.get(CONFIG_VARIABLE)
    if named:
        return Path(named)
    return default if (default := Path("roundsman.toml")).exists() else None


def load_settings(path: str | Path | None = None, **keywords: object) -> Settings:
    """Keywords beat the environment, which beats the file. The first two take `[defaults]` options bare."""
    from roundsman.settings.sources import read_settings

    return read_settings(config_path(path), keywords)
