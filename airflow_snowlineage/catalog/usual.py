"""What is usual for one writer of one table: how many rows, and by when.

A write is compared with the middle one of the same weekday's last three, allowing for growth. It is
unusual if it is off by over a third, and by far more than that writer's writes usually are.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from airflow_snowlineage.catalog.answers import Usual

WEEK, DAY = timedelta(weeks=1), timedelta(days=1)
FEWEST = 5
"""With fewer earlier writes, nothing is known of what is usual."""

_LEAST_CHANGE = math.log(4 / 3)
_SPREADS = 5.5
"""In standard deviations, as the median of the misses estimates them."""
_PADDING = 10
"""Added to each count, so that zero has a logarithm and a few rows make no great ratio."""
_COMPARED = 60
_GRACE = timedelta(minutes=30)


class Series:
    """Counts of rows, each with its time, oldest first."""

    def __init__(self, points: Sequence[tuple[datetime, int]]) -> None:
        self._times = [at for at, _ in points]
        self._logs = [math.log(rows + _PADDING) for _, rows in points]
        self._near = min(usual_gap(self._times) / 2, DAY / 2)
        self._week_before = [self._at(at - WEEK) for at in self._times]
        self._earlier = [
            [(n, found) for n in range(1, 4) if (found := self._at(at - n * WEEK)) is not None]
            for at in self._times
        ]

    def usual(self, position: int) -> Usual | None:
        """Return what the writes before one of them lead one to expect of it."""
        at, past = self._times[position], range(max(0, position - _COMPARED), position)
        if position < FEWEST or (at - self._times[0] < WEEK - DAY / 2 and at.weekday() >= 5):
            return None
        rises = [
            self._logs[n] - self._logs[m] for n in past if (m := self._week_before[n]) is not None
        ]
        growth = median(rises) if len(rises) >= FEWEST else 0.0
        misses = sorted(
            abs(self._logs[n] - self._expected(n, growth)) for n in past if self._earlier[n]
        )
        if self._earlier[position] and len(misses) >= FEWEST:
            middle = self._expected(position, growth)
            # The worst misses may have been incidents themselves.
            margin = max(_SPREADS * 1.48 * median(misses), 1.2 * misses[-3])
            low = high = middle
        else:
            logs = self._logs[past.start : position]
            middle, low, high = median(logs), min(logs), max(logs)
            margin = _SPREADS * 1.48 * median(abs(own - middle) for own in logs) - (high - low) / 2
        # A small count varies by chance alone.
        margin = max(margin, _LEAST_CHANGE, 4 / math.sqrt(math.exp(middle)))
        ends = (low - margin, middle, high + min(margin, 20))
        return Usual(*(max(0, round(math.exp(own) - _PADDING)) for own in ends))

    def _expected(self, position: int, growth: float) -> float:
        return median(self._logs[n] + weeks * growth for weeks, n in self._earlier[position])

    def _at(self, moment: datetime) -> int | None:
        after = bisect_left(self._times, moment)
        beside = (n for n in (after - 1, after) if 0 <= n < len(self._times))
        nearest = min(beside, key=lambda n: abs(self._times[n] - moment))
        return nearest if abs(self._times[nearest] - moment) <= self._near else None


def usual_gap(times: Sequence[datetime]) -> timedelta:
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    return gaps[len(gaps) // 2] if gaps else WEEK


def overdue_since(times: Sequence[datetime], now: datetime) -> datetime | None:
    """Return when the next write was due, if one had come by now in each of the last few weeks.

    With under three weeks to go by, one must have come on each of the last seven days.
    """
    if len(times) < FEWEST:
        return None
    start = times[-1] + usual_gap(times) / 2
    weeks = min((start - times[0]) // WEEK, 4)
    shifts = (
        [n * WEEK for n in range(1, weeks + 1)] if weeks >= 3 else [n * DAY for n in range(1, 8)]
    )
    if start - shifts[-1] < times[0] - usual_gap(times):
        return None
    due = sorted(
        times[position] + shift
        for shift in shifts
        if (position := bisect_left(times, start - shift)) < len(times)
    )
    # A writer whose time varies is given as long again.
    is_late = len(due) == len(shifts) and now > due[-1] + max(_GRACE, due[-1] - due[0])
    return due[len(due) // 2] if is_late else None
