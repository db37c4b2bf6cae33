"""The facts of one dispatch, as `show` and its page both list them: those of its view, and those kept elsewhere."""

from roundsman.core.views import DispatchView, wording
from roundsman.store.connection import Store
from roundsman.store.fleet import relatives
from roundsman.store.ledger.rows import read_row


def facts(store: Store, view: DispatchView) -> list[tuple[str, str]]:
    found = wording.facts(view)
    if members := chord_members(store, view.dispatch_id):
        found.append(("Chord's members", wording.some_of(members, 10)))
    if view.runtime not in (None, "celery") and (row := read_row(store, view.dispatch_id)):
        # The runtimes bring Celery with them, which takes long to import.
        from roundsman.runtimes.registry import RUNTIMES

        found += RUNTIMES[row.runtime].facts(row)
    return found


def chord_members(store: Store, body_id: str) -> list[str]:
    return relatives.read(store, [name := relatives.of_chord(body_id)])[name]
