"""A delivery as a node would describe it to the ledger."""

from roundsman.store.keys import shard_of
from roundsman.store.ledger.claims import DeliveryDetails


def delivery_of(dispatch_id, token, mark, attempt=0, leg=0, **facts):
    """With no `use` among the facts, it is as release 1 would describe it."""
    usual = {"task": "t", "node": "n", "node_name": "n", "host": "h", "keep": 600, "remember": 600, "seen": 1}
    usual |= {
        "probe_in": 30,
        "patience": 30,
        "waited": 0,
        "shard": shard_of(dispatch_id),
        "names_attempt": bool(attempt),
    }
    return DeliveryDetails(id=dispatch_id, token=token, mark=mark, attempt=attempt or 1, leg=leg, **usual | facts)
