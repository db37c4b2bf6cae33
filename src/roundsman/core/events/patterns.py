"""Compiles a pattern when it is first used. Standard library only: the hook imports this."""

import re
from functools import cache


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Only for patterns that are written in the source, since none is ever forgotten.

    Compiling at import would make the hook pay for patterns that its one call does not need. The functions of `re` have
    a cache too, but on a short text it takes longer to consult than the match does.
    """
    return re.compile(pattern)
