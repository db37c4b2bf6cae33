"""Faults that Celery 5.4 has and 5.7 has not. The releases in between are taken to have them."""

import celery

_OLDER = celery.VERSION < (5, 7)

CHORDS_SHARE_A_COUNTER = _OLDER
"""Each send of one chord has the same group id, even if the chord is not frozen."""

EXPIRED_MEMBERS_STAY_UNACKNOWLEDGED = _OLDER
"""If a chord's body is a chain, Celery raises as it revokes an expired member, before it has acknowledged that."""

LATER_GROUPS_RESIZE_A_CHORD = _OLDER
"""If a member of a header is a chain or chord that ends in a group, that group's size replaces the header's. The body
is then sent early, with None for the members that have not ended."""


def in_fixed_order(value):
    """When a group's member is replaced by a group or chord, all the new members get its index, and their results come
    in the order of their random ids."""
    if _OLDER and isinstance(value, list):
        return sorted(map(in_fixed_order, value), key=repr)
    return value


def are_same_answer(one, other):
    """When a chord fails and its body is a chain, Celery raises an error of its own in whichever member ends last. If
    that member had failed, this error takes the place of the member's."""
    both_failed = all(str(answer).startswith("FAILURE") for answer in (one, other))
    return one == other or (_OLDER and both_failed and "task_id must not be empty" in one + other)
