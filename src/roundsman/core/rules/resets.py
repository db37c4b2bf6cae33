"""Turns the many spellings of "come back at" into a time. Standard library only."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

JUST_PASSED = 600.0
"""A time of day this few seconds ago still means today: services refuse for a little past the time they name."""

_REACH = 100
_MOST_CUES = 8
_FURTHEST = 400 * 86400.0


def _numbered(rows: str, first: int) -> dict[str, int]:
    return {word: number for number, row in enumerate(rows.split(","), first) for word in row.split()}


# English, Spanish, Portuguese, French, German, Italian, Dutch and Russian, as `_fold` leaves them.
_MONTHS = _numbered(
    """jan january ene enero janeiro janv janvier januar gen gennaio januari янв января,
    feb february febrero fev fevereiro fevr fevrier februar febbraio februari фев февр февраля,
    mar march marzo marco mars marz mrt maart мар марта, apr april abr abril avr avril aprile апр апреля,
    may mayo mai maio mag maggio mei мая, jun june junio junho juin juni giu giugno июн июня,
    jul july julio julho juil juillet juli lug luglio июл июля, aug august ago agosto aout augustus авг августа,
    sep sept september septiembre set setembro septembre settembre сен сент сентября,
    oct october octubre out outubro octobre okt oktober ott ottobre окт октября,
    nov november noviembre novembro novembre ноя нояб ноября,
    dec december dic diciembre dez dezembro decembre dezember dicembre дек декабря""",
    1,
)
_WEEKDAYS = _numbered(
    """mon monday lunes segunda lundi montag 周一 星期一, tue tues tuesday martes terca mardi dienstag 周二 星期二,
    wed wednesday miercoles quarta mercredi mittwoch 周三 星期三,
    thu thur thurs thursday jueves quinta jeudi donnerstag 周四 星期四,
    fri friday viernes sexta vendredi freitag 周五 星期五, sat saturday sabado samedi samstag 周六 星期六,
    sun sunday domingo dimanche sonntag 周日 星期日""",
    0,
)
_UNITS = {
    r"ms|millisecond\w*|毫秒": 0.001,
    r"s|secs?|se[ckg][ou]nd\w*|сек\w*|秒|초": 1.0,
    r"m|mins?|minut\w*|мин\w*|分钟|分鐘|分|분": 60.0,
    r"h|hrs?|hours?|horas?|heures?|stunden?|std|or[ae]|час\w*|个?小[时時]|時間|시간": 3600.0,
    r"d|days?|dias?|jours?|tag(?:en?)?|giorn[oi]|дн\w+|день|天|日(?=[後间間])": 86400.0,
    r"w|weeks?|semanas?|semaines?|wochen?|周|週間": 604800.0,
    r"months?|个月": 30 * 86400.0,
}
_HOURS_EAST = {
    name: float(hours)
    for hours, *names in map(
        str.split,
        """-10 HST, -9 AKST, -8 AKDT PST, -7 PDT MST, -6 MDT CST, -5 CDT EST, -4 EDT AST, -3.5 NST, -3 ADT BRT ART,
        -2.5 NDT, 0 UTC GMT Z WET, 1 WEST BST CET MEZ WAT, 2 CEST MESZ EET CAT SAST, 3 EEST MSK EAT IDT, 4 GST, 5 PKT,
        5.5 IST, 5.75 NPT, 7 ICT WIB, 8 SGT HKT PHT AWST, 9 JST KST, 9.5 ACST, 10 AEST, 10.5 ACDT, 11 AEDT, 12 NZST,
        13 NZDT""".split(","),  # noqa: SIM905
    )
    for name in names
}
_REGIONS = {
    r"\bPT\b|(?i:\bpacific\b)": "America/Los_Angeles",
    r"\bMT\b|(?i:\bmountain\b)": "America/Denver",
    r"(?i:\bcentral european\b)": "Europe/Berlin",
    r"\bCT\b|(?i:\bcentral\b)": "America/Chicago",
    r"\bET\b|(?i:\beastern\b)": "America/New_York",
    r"北京时间|(?i:\bbeijing\b)": "Asia/Shanghai",
}

_STAMP_FIELD = re.compile(r"(?:reached ?\||resets?(?:[_ -]?(?:at|time\w*))?[\\\"' :=]{1,6})(\d{10})(\d{3})?\b", re.I)
_SECONDS_FIELD = re.compile(
    r"(?:resets?_?(?:in|after)_?seconds|retry[-_]?after(?:_seconds)?)[\\\"' :=]{1,6}(\d{1,8}(?:\.\d+)?)(?![\w:-])", re.I
)
_CUE = re.compile(
    r"reset|try again|retry|until|renew|refresh|refill|replenish|available|resum|continu|regain|\bends\b|\bwait\b"
    r"|come back|restablec|reinici|redefin|de nuevo|novamente|r[eé]initialis|r[eé]essay|erneut|zur[uü]ckgesetzt"
    r"|riprova|сброс|повтор|重置|恢[复復]|重[试試]|再[试試]|刷新|リセット|재설정|초기화|다시",
    re.I,
)
_SENTENCE_END = re.compile(r"[!?。|]|(?<=[a-zA-Z)]{2})\. (?=[A-Z][a-z])")
_SPAN = re.compile(rf"(?<![\d:.])(\d{{1,8}}(?:[.,]\d+)?) ?(?:{'|'.join(f'({unit})' for unit in _UNITS)})(?![a-z])")
_TIMER = re.compile(r"\b(?:in|after) (\d{1,3}):(\d\d)(?::(\d\d))?")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)(?!\d)[日일t]?")
_EAST_ASIAN = re.compile(r"(\d\d?) ?[月월] ?(\d\d?) ?[日号일]")
_NUMERIC = re.compile(r"(?<![\d:])(\d\d?)(?:([-/.])(\d\d?)\2(\d{4}|\d\d)|/(\d\d?))(?![\d:])")
_MONTH = rf"\b(?P<month>{'|'.join(_MONTHS)})\b\.?"
_DAY = r"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?\b(?!:| ?[ap]\.?m\b)"
_YEAR = r"(?:,? (?:de )?(?P<year>\d{4})\b)?"
_NAMED = (re.compile(rf"{_DAY}\.?[ -](?:de |of )?{_MONTH}{_YEAR}"), re.compile(rf"{_MONTH} {_DAY}{_YEAR}"))
_WEEKDAY = re.compile(rf"(?<![a-z])(?:{'|'.join(_WEEKDAYS)})(?![a-z])")
_TOMORROW = re.compile(r"tomorrow|(?<!la )manana|amanha|demain|morgen\b|domani|завтра|明[天日]|내일")
_CLOCK = re.compile(
    r"(?<![\d:+])(?P<hour>\d\d?)"
    r"(?:(?:[:.h]| h | ?[点點時时시] ?)(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"|(?= ?(?:[ap]\.? ?m\b|uhr|h\b|[点點時时시])))"
    r" ?(?:(?P<half>[ap])\.? ?m\b)?"
)
_AT_HOUR = re.compile(r"\b(?:at|a|as|las|um|alle) \d\d? ?h")
_IANA = re.compile(
    r"\b((?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|US|Canada)"
    r"(?:/[\w+-]{1,30}){1,2})"
)
_OFFSET = re.compile(r"(?:(?:UTC|GMT) ?|:\d\d(?:\.\d+)? ?)([+-])(\d\d?)(?::?(\d\d))?\b")


def read_reset(text: str, now: float, zone: tzinfo) -> float | None:
    """When `text`, seen at `now` on a host in `zone`, says that work may go on."""
    text = " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())
    if stamp := _STAMP_FIELD.search(text):
        return float(stamp[1])
    if seconds := _SECONDS_FIELD.search(text):
        return now + float(seconds[1])
    for phrase in _phrases(text):
        # Impossible dates and unknown zones are no time at all, which is safer than a wrong one.
        with suppress(ValueError, OverflowError, LookupError, OSError):
            moment = _read_phrase(phrase, now, zone)
            if moment is not None and moment - now < _FURTHEST:
                return moment
    return None


def _phrases(text: str) -> Iterator[str]:
    """The words after each cue; then those before it, for languages that put the verb last."""
    cues = list(_CUE.finditer(text))[:_MOST_CUES]
    for cue in cues:
        yield _SENTENCE_END.split(text[cue.end() : cue.end() + _REACH])[0]
    for cue in cues:
        if not cue[0].isascii() or cue[0].lower() == "erneut":
            yield re.split(r"[,;](?! ?\d)", _SENTENCE_END.split(text[max(0, cue.start() - _REACH) : cue.start()])[-1])[
                -1
            ]


def _fold(text: str) -> str:
    """Lower case without accents, and with the times that have names as digits."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    text = re.sub(r"\b(?:an?|one) (?=hour|minute|day|week|month)", "1 ", unicodedata.normalize("NFC", text))
    return re.sub(r"\b(?:12 )?noon", "12:00", re.sub(r"\b(?:12 )?midnight", "0:00", text))


def _read_phrase(phrase: str, now: float, host: tzinfo) -> float | None:
    words = _fold(phrase)
    if timer := _TIMER.search(words):
        return now + int(timer[1]) * 3600 + int(timer[2]) * 60 + int(timer[3] or 0)
    zone = _zone(phrase, now, host)
    today = datetime.fromtimestamp(now, zone).date()
    opens_with_span = _SPAN.match(re.sub(r"^\D+", "", words)) and not _AT_HOUR.search(words)
    days, rest = ([], words) if opens_with_span else _dates(words, today)
    clock = _CLOCK.search(rest)
    if not days and (span := _span(words, clock)) is not None:
        return now + span
    days = days or _relative_days(words, today)
    if not days and not clock:
        return None
    days = days or [today + timedelta(ahead) for ahead in (-1, 0, 1)]
    at = _time_of_day(clock, words) if clock else time()
    moments = sorted(moment for day in days for moment in _instants(datetime.combine(day, at, zone)))
    if coming := [moment for moment in moments if moment >= now - JUST_PASSED]:
        return coming[0]
    return moments[-1]


def _span(words: str, clock: re.Match[str] | None) -> float | None:
    """The first run of counted units, such as "2 days 17 hours", unless a time of day comes before it."""
    parts = list(_SPAN.finditer(words))
    if not parts or _AT_HOUR.search(words) or (clock and clock.start() < parts[0].start()):
        return None
    sizes = list(_UNITS.values())
    total, end, larger = 0.0, parts[0].start(), float("inf")
    for part in parts:
        size = sizes[(part.lastindex or 0) - 2]
        if part.start() - end > len(", and ") or size >= larger:
            break
        total, end, larger = total + float(part[1].replace(",", ".")) * size, part.end(), size
    return total


def _dates(words: str, today: date) -> tuple[list[date], str]:
    """The dates that the words could mean, and the words that are left."""
    readings: list[tuple[str | None, int, int]]
    if found := _YEAR_FIRST.search(words):
        readings = [(found[1], int(found[2]), int(found[3]))]
    elif found := _EAST_ASIAN.search(words):
        readings = [(None, int(found[1]), int(found[2]))]
    elif found := _NAMED[0].search(words) or _NAMED[1].search(words):
        readings = [(found["year"], _MONTHS[found["month"]], int(found["day"]))]
    elif found := _NUMERIC.search(words):
        first, second = int(found[1]), int(found[3] or found[5])
        readings = [(found[4], second, first)] + ([] if found[2] == "." else [(found[4], first, second)])
    else:
        return [], words
    days = [day for year, month, number in readings if (day := _date(year, month, number, today))]
    if not days:
        raise ValueError(f"{found[0]} is not a date")
    return days, f"{words[: found.start()]} {words[found.end() :]}"


def _date(year: str | None, month: int, day: int, today: date) -> date | None:
    for number in [2000 + int(year) % 100] if year else range(today.year - 1, today.year + 2):
        with suppress(ValueError):
            # A date of last month is an old message, not a wait of eleven months.
            if year or date(number, month, day) > today - timedelta(60):
                return date(number, month, day)
    return None


def _relative_days(words: str, today: date) -> list[date]:
    if _TOMORROW.search(words):
        return [today + timedelta(1)]
    if weekday := _WEEKDAY.search(words):
        first = today + timedelta((_WEEKDAYS[weekday[0]] - today.weekday()) % 7)
        return [first - timedelta(7), first, first + timedelta(7)]
    if re.search(r"next month|下个?月", words):
        return [(today.replace(day=1) + timedelta(32)).replace(day=1)]
    return []


def _time_of_day(clock: re.Match[str], words: str) -> time:
    hour = int(clock["hour"])
    if clock["half"] == "p" or re.search("下午|晚上|午後|오후", words):
        hour += 12 if hour < 12 else 0
    elif hour == 12 and (clock["half"] == "a" or re.search("上午|凌晨|午前|오전", words)):
        hour = 0
    return time(0 if hour == 24 else hour, int(clock["minute"] or 0), int(float(clock["second"] or 0)))


def _instants(moment: datetime) -> set[float]:
    """Two in the hour that repeats when clocks go back; the later reading of the hour that is skipped."""
    first = moment.timestamp()
    return {first, max(first, moment.replace(fold=1).timestamp())}


def _zone(phrase: str, now: float, host: tzinfo) -> tzinfo:
    # A narrow pane breaks a zone's name anywhere.
    joined = re.sub(r"\([^()]*/[^()]*\)", lambda name: name[0].replace(" ", ""), phrase)
    if name := _IANA.search(joined):
        return ZoneInfo(name[1])
    if offset := _OFFSET.search(phrase):
        east = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(east if offset[1] == "+" else -east)
    for short in re.findall(r"(?<![A-Za-z])(?:[A-Z]{3,4}|(?<=\d)Z|utc|gmt)\b", phrase):
        # CST, IST and BST each name several zones; the host's own is the likeliest.
        here = datetime.fromtimestamp(now, host)
        if short == here.tzname():
            return timezone(here.utcoffset() or timedelta())
        if short.upper() in _HOURS_EAST:
            return timezone(timedelta(hours=_HOURS_EAST[short.upper()]))
    return next((ZoneInfo(name) for pattern, name in _REGIONS.items() if re.search(pattern, phrase)), host)
