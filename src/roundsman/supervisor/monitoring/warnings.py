"""What keeps the fleet from being supervised just now. `status`, the report and the dashboard all begin with this."""

from roundsman.store.connection import Store
from roundsman.store.log.listening import Listening, not_listening
from roundsman.store.nodes.heartbeats import no_node_running
from roundsman.store.supervisor import presence


def not_supervising(store: Store, heard: Listening) -> str | None:
    if unheard := not_listening(heard):
        return unheard
    missing = [part for part in ("beat", "jobs", "rounds") if not presence.hosts_of(store, part)]
    # One command runs both workers.
    if missing := [part for part in missing if part != "rounds" or "jobs" not in missing]:
        parts = f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'}"
        return f"The supervisor's {parts} not running, so nothing is recovered. Start it with `roundsman up`."
    return None


def warnings(store: Store, heard: Listening) -> list[str]:
    return list(filter(None, (not_supervising(store, heard), no_node_running(store, heard.now))))
