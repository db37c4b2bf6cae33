"""Two races that Celery 5.4 has and 5.7 has not. The releases in between are taken to have them."""

import celery

_OLDER = celery.VERSION < (5, 7)

CHORDS_SHARE_A_COUNTER = _OLDER
"""Each send of one chord has the same group id, even if the chord is not frozen."""


def in_fixed_order(value):
    """When a group's member is replaced by a group or chord, all the new members get its index, and their results come
    in the order of their random ids."""
    if _OLDER and isinstance(value, list):
        return sorted(map(in_fixed_order, value), key=repr)
    return value
