"""Tells a usage limit, which lasts until a reset or a payment, from a refusal that passes by itself.

Standard library only, and patterns compile on first use: the hook imports this.
"""

import re
from datetime import tzinfo
from typing import NamedTuple

LONG_WAIT = 300.0
"""A rate limit or a retry that waits at least this many seconds is as good as a usage limit."""

_EDGE = 4000

_PERIOD = r"(?:hourly|daily|weekly|monthly|\d+[- ]?(?:h|hours?|days?))"
_KIND = rf"(?:usage|session|spend(?:ing)?|credits?|billing|plan|message|budget|cost|opus|sonnet|free|trial|{_PERIOD})"
_FUNDS = r"(?:credits?|quota|funds|balance|allowance)"
_SPENT = r"(?:reached|exceeded|exhausted|depleted|used up|hit)\b"
_LIMIT = "|".join(
    [
        rf"\b{_KIND}(?:[ _][\w-]+){{0,2}}[ _](?:limit|cap)s?[ _](?:(?:has|have) been |was |is )?{_SPENT}",
        rf"\b{_SPENT} (?:[\w'.$-]+ ){{0,4}}{_KIND}(?: [\w-]+){{0,2}} (?:limit|cap)",
        r"\b(?:hit|reached) your (?:(?!rate|context|token|output)[\w.-]+ ){0,3}limit",
        r"(?:^|[^\w ] ?)limit reached ?[^\w ] ?resets",
        rf"\b(?:{_SPENT}|used all(?: of)?) (?:[\w'-]+ ){{0,4}}(?:{_FUNDS}|(?:premium|free|fast) requests)",
        r"\bexhausted your capacity",
        rf"(?<!disk )\b(?:{_FUNDS}|free usage|budget)[ _](?:(?:has|have) been |is |are |was )?(?:{_SPENT}|too low)",
        rf"\b(?:out of|insufficient|not enough|no more)[ _](?:[\w-]+ ){{0,2}}(?:{_FUNDS}|usage|messages)\b",
        r"\bno (?:\w+ )?(?:credits|quota) (?:left|remaining)|\brequires more credits|\bpayment required",
        r"please retry in \d+\.\d+m?s|suggested retry after",  # Gemini ends only its quota errors so.
        r"usagelimitexceeded|terminalquotaerror|billing_error|billing_hard_limit",
        r"(?:额度|配额|余额|用量|积分|額度|配額|餘額).{0,6}(?:不足|用[完尽盡]|耗[尽盡]|超[出限]|上限)",
        r"(?:达到?|達到?|超[出过過]).{0,12}(?:使用|用量|额度|配额|每[日周月]|小时).{0,4}(?:上限|限[制额額])",
        r"(?:使用|利用)量?(?:上限|制限)に達|사용량? ?한도에 도달",
        r"nutzungslimit (?:\w+ )?erreicht|limite d'utilisation (?:\w+ )?atteinte|atteint votre limite",
        r"l[ií]mite de uso (?:alcanzado|atingido)|(?:alcanzado|atingiu) (?:\w+ ){1,2}l[ií]mite de uso",
    ]
)
_RATE_LIMIT = r"\b429\b|rate[ _-]?limit|too many requests|resource[ _]exhausted|限流|请求过于频繁"
_NOT_YET = (
    r"not (?:your|a) usage limit|temporarily limiting|\bused \d\d?% of"
    r"|\b(?:approaching|close to|nearing|almost|nearly|about to) (?:[\w'-]+ ){0,4}(?:limit|quota|credits)"
)
_PASSING = rf"{_NOT_YET}|\bretrying\b|\breconnecting\b|正在重试"


class Limit(NamedTuple):
    resets_at: float | None
    """None when the agent named no time, as when credit has run out."""


def read_limit(text: str, now: float, zone: tzinfo) -> Limit | None:
    """The usage limit that an agent's error reports, if it reports one.

    `now` is when the text was seen and `zone` is that host's. Pass only what is known to be an error: prose about
    limits uses the same words.
    """
    if len(text) > 2 * _EDGE:
        text = f"{text[:_EDGE]} {text[-_EDGE:]}"
    lines = text.replace("’", "'").splitlines()
    # Retries that came before the last word do not make that word pass.
    start = max((index for index, line in enumerate(lines) if re.search(_PASSING, line.lower())), default=-1)
    return _read(" ".join(lines[start + 1 :]), now, zone) or (_read(lines[start], now, zone) if start >= 0 else None)


def _read(text: str, now: float, zone: tzinfo) -> Limit | None:
    words = " ".join(text.lower().split())
    lasting = re.search(_LIMIT, words)
    if not (lasting or re.search(_RATE_LIMIT, words)) or re.search(_NOT_YET, words):
        return None

    from roundsman.core.rules.resets import read_reset

    resets_at = read_reset(text, now, zone)
    long_wait = resets_at is not None and resets_at - now >= LONG_WAIT
    return Limit(resets_at) if long_wait or (lasting and not re.search(_PASSING, words)) else None
