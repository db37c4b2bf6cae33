import subprocess
import sys
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundsman.core.rules.limits import Limit, read_limit
from roundsman.core.rules.resets import read_reset
from roundsman.core.times import format_time, parse_time

NOW = parse_time("2026-07-08T10:00:00Z")  # a Wednesday


def reset(text, now=NOW, zone=UTC):
    moment = read_reset(text, parse_time(now), zone)
    return moment and format_time(round(moment, 3))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Claude AI usage limit reached|1783512000", "07-08T12:00:00"),
        ("Claude usage limit reached. Your limit will reset at 9am (America/Chicago).", "07-08T14:00:00"),
        ("5-hour limit reached ∙ resets 2am", "07-09T02:00:00"),
        ("You've hit your limit · resets 1:30am (Asia/Dhaka)", "07-08T19:30:00"),
        ("You've hit your session limit · resets 12:50am (America/Los_Angeles)", "07-09T07:50:00"),
        ("You've hit your weekly limit · resets Mon 12:00am", "07-13T00:00:00"),
        ("You've hit your Opus limit · resets 3:45pm", "07-08T15:45:00"),
        ("You're out of extra usage · resets 1pm (America/Los_Angeles)", "07-08T20:00:00"),
        ("spend limit reached (daily; resets 2026-08-09 00:00 UTC)", "08-09T00:00:00"),
        ("You've hit your usage limit. Upgrade or try again in 2 days 17 hours 14 minutes.", "07-11T03:14:00"),
        ("You’ve hit your usage limit. Try again at 11:03 AM.", "07-08T11:03:00"),
        ("You've hit your usage limit for X-5. Switch now, or try again at Jul 12th, 2026 3:05 PM.", "07-12T15:05:00"),
        ("You've hit your usage limit, try again at 10 de jul. de 2026, 11:52", "07-10T11:52:00"),
        ('{"type":"usage_limit_reached","resets_at":1783512000,"resets_in_seconds":5}', "07-08T12:00:00"),
        ('{"type":"usage_limit_reached","resets_in_seconds":600}', "07-08T10:10:00"),
        ("You exceeded your current quota.\nPlease retry in 44.097740004s.", "07-08T10:00:44.098"),
        ("Quota exceeded for metric x. Please retry in 900.2ms", "07-08T10:00:00.900"),
        ("Suggested retry after 60s.", "07-08T10:01:00"),
        ("Usage limit reached for gemini-2.5-pro.\nAccess resets at 3:00 PM PDT.", "07-08T22:00:00"),
        ("You've hit your usage limit. It will reset when your monthly cycle ends on 7/17/2026.", "07-17T00:00:00"),
        ("Monthly usage limit reached. Resets in 16 days.", "07-24T10:00:00"),
        ("You have exhausted your capacity on this model. Your quota will reset after 1h2m3s.", "07-08T11:02:03"),
        ("Free usage exceeded, add credits [retrying in 3h attempt #1]", "07-08T13:00:00"),
        ("429 Too Many Requests, retry-after: 7200", "07-08T12:00:00"),
        ("已达到 5 小时的使用上限。您的限额将在 2026-07-08 18:30:00 重置。", "07-08T18:30:00"),
        ("Nutzungslimit erreicht. Es wird am 10.07.2026 um 14 Uhr zurückgesetzt.", "07-10T14:00:00"),
        ("Attempt 1 failed with 429. Retrying...\nUsage limit reached, resets 3pm", "07-08T15:00:00"),
    ],
)
def test_a_limit_comes_with_its_reset(text, expected):
    assert format_time(round(read_limit(text, NOW, UTC).resets_at, 3)) == f"2026-{expected}Z"


@pytest.mark.parametrize(
    "text",
    [
        "Credit balance is too low",
        "You've hit your usage limit. Try again later.",
        "Your workspace is out of credits.",
        "You hit your spend cap set by the owner of your workspace.",
        "Quota exceeded. Check your plan and billing details.",
        "You have exhausted your daily quota on this model.",
        "Free usage exceeded, add credits",
        "insufficient_quota",
        "账户余额不足，请充值",
        "Usage limit reached, resets 3pm (America/Atlantis)",
        "Usage limit reached, resets Feb 31 at 3pm",
        "Usage limit reached, resets 27:90",
    ],
)
def test_a_limit_may_have_no_usable_reset(text):
    assert read_limit(text, NOW, UTC) == Limit(None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "API Error: Server is temporarily limiting requests (not your usage limit)",
        "API Error: Request rejected (429) · This request would exceed your rate limit",
        "exceeded retry limit, last status: 429 Too Many Requests",
        "Rate limit reached for gpt-5 on tokens per min. Please try again in 1.2s.",
        "Quota exceeded. Retrying in 4s (attempt 2/10)",
        "Approaching usage limit · resets 3pm",
        "You've used 90% of your weekly limit · resets Mon 9am",
        "Context limit reached",
        "You have hit your output token limit",
        "OSError: Disk quota exceeded",
    ],
)
def test_what_passes_by_itself_or_is_another_fault_is_no_limit(text):
    assert read_limit(text, NOW, UTC) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resets 15:30", "07-08T15:30:00"),
        ("resets at 3 p.m.", "07-08T15:00:00"),
        ("resets at 3:00\u202fPM GMT+5:30", "07-09T09:30:00"),
        ("resets 12pm", "07-08T12:00:00"),
        ("resets at midnight Pacific Time", "07-09T07:00:00"),
        ("resets tomorrow at 11am", "07-09T11:00:00"),
        ("resets Wed 9am", "07-15T09:00:00"),
        ("resets Oct 9, 10am (Europe/Berlin)", "10-09T08:00:00"),
        ("resets Jul 9 at 5pm", "07-09T17:00:00"),
        ("resets 9 July 2026 17:00 CEST", "07-09T15:00:00"),
        ("resets 1pm (America/Los_ Angeles)", "07-08T20:00:00"),
        ("resets at 2026-07-09T01:02:03.5+02:00", "07-08T23:02:03"),
        ("You will regain access on 2026-08-01 at 00:00 UTC.", "08-01T00:00:00"),
        ("Retry-After: Thu, 09 Jul 2026 07:28:00 GMT", "07-09T07:28:00"),
        ("resets 09/07/2026", "07-09T00:00:00"),
        ("resets 17/07/26 08:00", "07-17T08:00:00"),
        ("resets next month", "08-01T00:00:00"),
        ("try again in an hour", "07-08T11:00:00"),
        ("try again in 1.5 hours", "07-08T11:30:00"),
        ("resets in 2h30m", "07-08T12:30:00"),
        ("resets in 4hr 5min", "07-08T14:05:00"),
        ("resets in 01:30:00", "07-08T11:30:00"),
        ("resets in 2 hours (at 12:00)", "07-08T12:00:00"),
        ("réessayez à 14h30", "07-08T14:30:00"),
        ("try again at 10 août 2026, 11:52", "08-10T11:52:00"),
        ("try again at 10. Juli 2026, 11:52", "07-10T11:52:00"),
        ("try again at 10 июл. 2026 г., 11:52", "07-10T11:52:00"),
        ("try again at 2026年7月10日 下午3:05", "07-10T15:05:00"),
        ("try again at 2026. 7. 10. 오후 3:05", "07-10T15:05:00"),
        ("请在 2 小时 30 分钟后重试", "07-08T12:30:00"),
        ("将于明天 8 点重置", "07-09T08:00:00"),
    ],
)
def test_dates_zones_and_spans_are_read_in_many_forms(text, expected):
    assert reset(text) == f"2026-{expected}Z"


def test_a_time_that_has_only_just_passed_is_not_tomorrow():
    assert reset("resets 9:58am") == "2026-07-08T09:58:00Z"
    assert reset("resets 9:30am") == "2026-07-09T09:30:00Z"
    assert reset("resets 11:59pm", "2026-07-09T00:01:00Z") == "2026-07-08T23:59:00Z"


def test_a_date_without_a_year_is_the_near_one():
    assert reset("resets Jan 2, 9am", "2026-12-30T00:00:00Z") == "2027-01-02T09:00:00Z"
    assert reset("resets Dec 31, 9am", "2027-01-01T00:00:00Z") == "2026-12-31T09:00:00Z"


def test_a_time_without_a_zone_is_the_hosts():
    assert reset("resets 9pm", zone=ZoneInfo("Asia/Tokyo")) == "2026-07-08T12:00:00Z"


def test_a_short_zone_name_with_several_meanings_is_the_hosts_if_it_can_be():
    assert reset("resets 9pm CST", zone=ZoneInfo("Asia/Shanghai")) == "2026-07-08T13:00:00Z"
    assert reset("resets 9pm CST") == "2026-07-09T03:00:00Z"


def test_changes_of_the_clocks_are_followed():
    zone = ZoneInfo("America/New_York")
    assert reset("resets 9am", "2026-03-07T20:00:00Z", zone) == "2026-03-08T13:00:00Z"
    assert reset("resets 2:30am", "2026-03-08T05:00:00Z", zone) == "2026-03-08T07:30:00Z"
    assert reset("resets 1:30am", "2026-11-01T06:10:00Z", zone) == "2026-11-01T06:30:00Z"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"0123456789:/.-+ ", "99", "pm", "Feb ", "UTC", "in ", "h", "月", "(Etc/"])))
def test_any_spelling_gives_a_time_within_reach_or_none(parts):
    limit = read_limit(f"Usage limit reached, resets {''.join(parts)}", NOW, UTC)
    assert limit.resets_at is None or limit.resets_at < NOW + 401 * 86400


def test_the_hook_can_import_it_without_any_library():
    code = (
        "import sys; from roundsman.core.rules import limits, resets; print({'msgspec', 'dateutil'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
