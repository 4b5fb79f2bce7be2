# ruff: noqa: E501
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden_analytics.periods import elapsed, previous, resolve, year_before

TODAY = date(2025, 6, 10)  # A Tuesday.
MEANINGS = {
    "2025-06-10 2025-06-11": "today|今天|本日|10 June|June 10th, 2025|2025-06-10|20250610|2025年6月10日|10-Jun-25|Tuesday",
    "2025-06-09 2025-06-10": "yesterday|昨天|昨日|本周一|this Monday|1 day ago",
    "2025-06-08 2025-06-09": "the day before yesterday|前天|上周日|上星期天|last Sunday|两天前",
    "2025-06-09 2025-06-16": "this week|本周|这个星期|這週|week 24|2025-W24|the week of June 11|w/c 9 June",
    "2025-06-02 2025-06-09": "last week|previous week|上周|上个礼拜|first week of June|6月第一周|week ending June 8",
    "2025-06-07 2025-06-09": "last weekend|上周末|上个周末",
    "2025-06-14 2025-06-16": "this weekend|the weekend|周末|本周末",
    "2025-06-09 2025-06-14": "this work week",
    "2025-05-01 2025-06-01": "last month|Last Month.|上个月|上月|May|the month of May|五月份|2025-05|5/2025|May '25|202505",
    "2025-04-01 2025-05-01": "the month before last|two months ago|上上个月|Apr. 2025|２０２５年４月|二〇二五年四月",
    "2025-04-01 2025-06-01": "last 2 months|previous two months|last 2 full months|April to May|Apr–May 2025|4-5月",
    "2024-12-01 2025-01-01": "December|last December|去年12月|the last month of 2024|dec of last year|去年最后一个月",
    "2024-06-01 2024-07-01": "same month last year|去年同月|June twenty twenty-four|24年6月",
    "2025-06-03 2025-06-10": "past 7 days|last 7 days|last seven days|近7天|最近七天|过去一周|過去7日",
    "2025-03-10 2025-06-10": "past 3 months|trailing three months|近三个月|最近3个月内",
    "2024-12-10 2025-06-10": "近半年",
    "2025-01-01 2025-04-01": "last quarter|Q1|1Q25|Q1'25|2025Q1|Q1-2025|first quarter of the year 2025|上季度|一季度|今年首季",
    "2024-07-01 2024-10-01": "Q3|Q3 last year|last year's third quarter|去年第三季度|2024年Q3|quarter 3 of 2024",
    "2024-01-01 2024-10-01": "2024年前三季度|first nine months of 2024|Q1-Q3 2024|2024年1至9月|2024年1月到9月",
    "2025-01-01 2025-07-01": "H1|1H 2025|first half of this year|上半年|2025年上半年|first half of the year",
    "2024-01-01 2025-01-01": "last year|2024|CY24|去年|上一年|上年度|2024年全年|two thousand twenty four|两千零二十四年",
    "2005-01-01 2006-01-01": "twenty oh five|零五年|the year 2005",
    "2025-01-01 2025-06-11": "year to date|YTD|year-to-date|this year so far|今年以来|年初至今|since January|2025 YTD",
    "2025-06-01 2025-06-11": "MTD|month to date|本月至今|since the start of the month",
    "2025-03-01 2025-06-11": "since March|from March to today|between March 1 and now|3月以来|从3月1日到现在",
    "2025-03-01 2025-03-16": "2025-03-01 to 2025-03-15|March 1-15|March 1-15, 2025|March 1st to 15th 2025|1-15 March 2025|2025 March 1-15|1 to 15 March 2025|3月1日至15日|2025/3/1~2025/3/15",
    "2024-11-01 2025-03-01": "Nov to Feb|nov-feb 2025|November 2024 through February|去年11月到今年2月|2024-11 - 2025-02",
    "2025-03-25 2025-03-26": "25/3/2025|3/25/2025|25.03.2025|the twenty-fifth of March|Tuesday, March 25, 2025",
    "2024-04-01 2025-04-01": "FY2025|FY25|fiscal 2025|last fiscal year|2025财年|上一财年|上个财年",
    "2024-10-01 2025-01-01": "Q3 FY25|FY25 Q3|fiscal Q3 2025|2025财年第三季度|FY25-Q3",
    "2025-04-01 2025-06-11": "fiscal year to date|FYTD|本财年至今|QTD",
}
REFUSED = (
    "2025-13|13/2025|month 13|13月|2025年13月|2025-13-01|2025-02-30|February 30|Q5|H3|week 54|2025-00|第五季度|week 0|"
    "03/04/2025|Jan-25|2018-19|recently|最近|summer|last 0 days|last few days|past 24 hours|3 months|三个月|7||去年同期|"
    "2025 to 2024|March 20 to March 5|before March|not last month|last month and this month|March, May|since 2031|"
    "last 99999999999 years|early March|三四月|from March|Monday, March 25, 2025|last 2 weekends|weekend of 2016|月初|5年|until March"
)


def days(period):
    return f"{period.start} {period.end}"


@pytest.mark.parametrize(("expected", "phrases"), MEANINGS.items())
def test_phrases(expected, phrases):
    said = phrases.split("|")
    found = {text: days(resolve(text, today=TODAY, fiscal_year_start_month=4)) for text in said}
    assert found == dict.fromkeys(said, expected)


@pytest.mark.parametrize("text", REFUSED.split("|"))
def test_what_is_wrong_or_unclear_is_refused_with_forms_that_work(text):
    with pytest.raises(ValueError, match="Forms that work"):
        resolve(text, today=TODAY)


def test_month_13_is_named():
    with pytest.raises(ValueError, match="there is no month 13"):
        resolve("2025-13", today=TODAY)


def test_last_month_on_a_31st():
    assert days(resolve("last month", today=date(2024, 3, 31))) == "2024-02-01 2024-03-01"


@pytest.mark.parametrize(
    ("text", "today", "current", "before", "last_year"),
    [
        ("last month", TODAY, "2025-05-01 2025-06-01", "2025-04-01 2025-05-01", "2024-05-01 2024-06-01"),
        ("this month", TODAY, "2025-06-01 2025-06-10", "2025-05-01 2025-05-10", "2024-06-01 2024-06-10"),
        ("MTD", date(2025, 3, 31), "2025-03-01 2025-03-31", "2025-02-01 2025-03-01", "2024-03-01 2024-03-31"),
        ("MTD", date(2025, 3, 1), "2025-03-01 2025-03-02", "2025-02-01 2025-02-02", "2024-03-01 2024-03-02"),
        ("YTD", TODAY, "2025-01-01 2025-06-10", "2024-01-01 2024-06-10", "2024-01-01 2024-06-10"),
        ("this week", TODAY, "2025-06-09 2025-06-10", "2025-06-02 2025-06-03", "2024-06-10 2024-06-11"),
        ("last weekend", TODAY, "2025-06-07 2025-06-09", "2025-05-31 2025-06-02", "2024-06-08 2024-06-10"),
        ("Feb 2025", TODAY, "2025-02-01 2025-03-01", "2025-01-01 2025-02-01", "2024-02-01 2024-03-01"),
        ("2024-02-29", TODAY, "2024-02-29 2024-03-01", "2024-02-28 2024-02-29", "2023-02-28 2023-03-01"),
    ],
)
def test_comparisons_are_like_for_like(text, today, current, before, last_year):
    period = resolve(text, today=today)
    assert [days(each(period, today)) for each in (elapsed, previous, year_before)] == [
        current,
        before,
        last_year,
    ]


WORDS = sorted({word for phrases in MEANINGS.values() for word in phrases.replace("|", " ").split()})
PIECES = st.sampled_from([*WORDS, *"-/.~ 年月日周季前后上下第到0139"])


@settings(max_examples=1500, deadline=1000, derandomize=True)
@given(
    st.text(max_size=300)
    | st.builds(str.join, st.sampled_from(["", " ", "-"]), st.lists(PIECES, max_size=5)),
    st.dates(date(1990, 1, 1), date(2100, 1, 1)),
    st.integers(1, 12),
)
def test_any_text_gives_a_period_or_the_declared_error(text, today, month):
    try:
        period = resolve(text, today=today, fiscal_year_start_month=month)
    except ValueError as error:
        assert "Forms that work" in str(error)
    else:
        assert period.start < period.end and period.count > 0


@pytest.mark.timeout(10)
@pytest.mark.parametrize("piece", ["1-", "1", "one ", "上", "1 to ", "和", "between 1 and ", "财年"])
def test_repeats_take_bounded_time(piece):
    for length in (200, 1_000_000):
        with pytest.raises(ValueError, match="Forms that work"):
            resolve((piece * length)[:length], today=TODAY)
