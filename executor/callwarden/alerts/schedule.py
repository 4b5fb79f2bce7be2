"""Cron in a time zone. A fixed time that the clocks skip runs when they have jumped; one that they repeat, once."""

import itertools
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from callwarden_policy.errors import Fault, Invalid

_SAMPLED, _HORIZON = 400, timedelta(days=800)
_FORM = 'Write cron: minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".'


def check(cron: str, shortest_seconds: int) -> None:
    from cronsim import CronSimError

    start = datetime.now(UTC)
    times = _times(cron, "UTC", start)  # The clocks' changes do not count against it.
    try:
        last = next(times)
    except CronSimError as error:
        raise Invalid(Fault("invalid_schedule", f"{error}. {_FORM}", "schedule")) from None
    except StopIteration:
        raise Invalid(Fault("invalid_schedule", f"That time never comes. {_FORM}", "schedule")) from None
    for each in itertools.islice(times, _SAMPLED):
        if (gap := (each - last).total_seconds()) < shortest_seconds:
            message = f"Two of its times are {gap:g} s apart, and the least is {shortest_seconds} s."
            raise Invalid(Fault("schedule_too_frequent", message, "schedule"))
        if (last := each) > start + _HORIZON:
            break


def check_zone(zone: str) -> None:
    try:
        zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        message = "Name a time zone such as Europe/Berlin, Asia/Shanghai or UTC."
        raise Invalid(Fault("invalid_value", message, "time_zone")) from None


def after(cron: str, zone: str, moment: datetime) -> datetime:
    return next(_times(cron, zone, moment))


def following(cron: str, zone: str, due: datetime, now: datetime, shortest_seconds: int) -> datetime:
    """Times that were missed are left out, and so is one that comes too soon after `due`."""
    return after(cron, zone, max(now, due + timedelta(seconds=shortest_seconds - 1)))


def _times(cron: str, zone: str, start: datetime) -> Iterator[datetime]:
    from cronsim import CronSim

    for each in CronSim(cron, start.astimezone(zoneinfo.ZoneInfo(zone))):
        if (moment := each.astimezone(UTC)) > start:  # In a repeated hour, it can give the earlier one's.
            yield moment
