"""Tells text that a model is writing from text that it is only repeating."""

from collections.abc import Iterator

from roundsman.agents.reports import Report, said, sign_of_life

LEAST_LENGTH = 2000
"""Characters that must be repeats. A line that is rightly written some dozens of times stays below this."""
LEAST_ROUNDS = 5
LONGEST_ROUND = 3000

_LOOK_EVERY = 100
_KEPT = LEAST_ROUNDS * LONGEST_ROUND
_MOST_REPORTS = 8
"""Enough for the loop rule. More would keep the activity clock from running."""


class StreamedText:
    """One message or thought, as it arrives. Only its end is kept."""

    def __init__(self) -> None:
        self._end = ""
        self._unseen = 0
        self._round = ""
        self._reports = 0

    def add(self, piece: str) -> Iterator[Report]:
        """A sign of life while the text is new. Once it goes round, what it keeps saying, and then nothing."""
        self._end = (self._end + piece)[-_KEPT:]
        self._unseen += len(piece)
        if self._unseen >= _LOOK_EVERY:
            self._unseen = 0
            length = _length_of_round(self._end)
            self._round = (self._round or self._end[-length:]) if length else ""
            self._reports = self._reports + 1 if length else 0
            if 0 < self._reports <= _MOST_REPORTS:
                # A round may be nothing but punctuation, which alone has no fingerprint.
                yield said(f"again: {self._round}")
        if not self._round:
            yield sign_of_life()


def _length_of_round(text: str) -> int:
    """Of the passage that the text ends by repeating, or 0."""
    earlier = text.rfind(text[-LEAST_LENGTH:], 0, len(text) - 1)
    if earlier < 0:
        return 0
    length = len(text) - LEAST_LENGTH - earlier
    rounds = text[-LEAST_ROUNDS * length :]
    return length if rounds == text[-length:] * LEAST_ROUNDS else 0
