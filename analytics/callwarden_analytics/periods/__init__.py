"""Time expressions, in English and Chinese, as ranges of days."""

from callwarden_analytics.periods.comparison import elapsed, previous, year_before
from callwarden_analytics.periods.period import Period
from callwarden_analytics.periods.ranges import resolve

__all__ = ["Period", "elapsed", "previous", "resolve", "year_before"]
