"""A delivery as a node would describe it to the ledger, and the calls that it would make."""

from roundsman.store.keys import shard_of
from roundsman.store.ledger import claims
from roundsman.store.ledger.claims import DeliveryDetails
from roundsman.store.ledger.messages import MessageIdentity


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


def run_through(store, dispatch_id, ending="completed", message=b"message", *, announced=False, **facts):
    """Make a node's calls for a first message. With no `ending`, it is left running."""
    mark = f"tag of {dispatch_id}"
    delivery = delivery_of(dispatch_id, f"token of {dispatch_id}", mark, use=MessageIdentity(mark).use, **facts)
    if claims.receive(store, delivery, message).decision != "run":
        return None
    assert claims.claim(store, delivery).decision == "run"
    if announced:
        claims.announce(store, [dispatch_id])
    if ending:
        assert claims.commit(store, delivery, ending, b"outcome")
        assert claims.leave(store, delivery, ending, "" if ending == "completed" else "ValueError")
    return delivery
