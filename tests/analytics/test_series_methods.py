import numpy as np
import pytest

from callwarden_analytics.analysis.methods.anomalies import detect
from callwarden_analytics.analysis.methods.correlation import links, surprises
from callwarden_analytics.analysis.methods.numbers import t_limit, t_tail

WEEK = np.array([1, 1.05, 1.1, 1.05, 1.2, 0.6, 0.5])


def share(trial, runs=40):
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(runs)])


def shop(rng, days=200):
    ticks = np.arange(days)
    return ticks, 1000 * (1 + 0.5 * ticks / days) * WEEK[ticks % 7] * rng.normal(1, 0.03, days)


def found(ticks, values, cycles=(7,)):
    return [
        (each.kind, ticks[each.first], ticks[each.last]) for each in detect(ticks, values, cycles).anomalies
    ]


@pytest.mark.parametrize(("t", "freedom", "p"), [(2.228, 10, 0.05), (4.032, 5, 0.01), (3.373, 120, 0.001)])
def test_student_t_against_its_table(t, freedom, p):
    assert t_tail(t, freedom) == pytest.approx(p, rel=0.15)
    assert t_tail(t_limit(p, freedom), freedom) == pytest.approx(p)


@pytest.mark.parametrize("days", [35, 90, 400])
def test_a_weekday_at_the_weekend_level_is_a_dip_and_weekends_are_not(days):
    def trial(rng):
        ticks, values = shop(rng, days)
        values[day := 7 * rng.integers(days // 7) + 2] *= 0.55
        return found(ticks, values) == [("dip", day, day)]

    assert share(trial) >= 0.85


@pytest.mark.parametrize("day", [0, 199])
def test_a_spike_at_either_end(day):
    ticks, values = shop(np.random.default_rng(0))
    values[day] *= 1.5
    assert found(ticks, values) == [("spike", day, day)]


def test_an_outage_is_one_anomaly_with_its_days():
    ticks, values = shop(np.random.default_rng(0))
    values[100:104] *= 0.5
    assert found(ticks, values) == [("dip", 100, 103)]


def test_a_change_of_level_is_one_shift():
    def trial(rng):
        ticks, values = shop(rng)
        values[120:] *= 0.7
        return found(ticks, values) == [("shift_down", 120, 120)]

    assert share(trial) >= 0.8


def test_gaps_do_not_upset_the_season():
    rng = np.random.default_rng(3)
    ticks, values = shop(rng)
    values[150] *= 1.5
    kept = (rng.random(200) > 0.15) & ((ticks < 60) | (ticks > 75)) | (ticks == 150)
    assert found(ticks[kept], values[kept]) == [("spike", 150, 150)]


def test_series_without_noise():
    ticks, flat = np.arange(60), np.full(60, 0.1)
    for values in (
        flat,
        0 * flat,
        100.0 + 3 * ticks,
        3.0 * ticks,
        100 * WEEK[ticks % 7],
        100 + ticks + 50 * WEEK[ticks % 7],
    ):
        assert found(ticks, values) == []
    assert found(ticks, np.where(ticks == 20, 5, flat)) == [("spike", 20, 20)]


NOISE = {
    "normal": lambda rng, n: rng.normal(0, 1, n),
    "counts": lambda rng, n: 1.0 * rng.poisson(20, n),
    "rare": lambda rng, n: 1.0 * rng.poisson(0.3, n),
    "shop": lambda rng, n: shop(rng, n)[1],
    "walk": lambda rng, n: 500 + rng.normal(0, 1, n).cumsum(),
}


@pytest.mark.parametrize("kind", NOISE)
@pytest.mark.parametrize("count", [30, 365, 2000])
def test_noise_seldom_has_an_anomaly(kind, count):
    assert share(lambda rng: bool(found(np.arange(count), NOISE[kind](rng, count)))) <= 0.15


def best(x, y, cycle=7, most=7):
    tried = links(surprises(x, cycle), surprises(y, cycle), most)
    link = min(tried, key=lambda each: each.p_value)
    return link.lag, link.p_value * len(tried) < 0.05


@pytest.mark.parametrize("lag", [-2, 0, 3])
def test_a_lagged_effect_is_found_under_trend_and_season(lag):
    def trial(rng):
        push = rng.normal(1, 0.04, 200)
        return best(shop(rng)[1] * np.roll(push, lag), shop(rng)[1] * push) == (lag, True)

    assert share(trial) >= 0.95


UNRELATED = NOISE | {
    "growth": lambda rng, n: np.exp(3 * np.arange(n) / n) * rng.normal(1, 0.05, n),
    "s-curve": lambda rng, n: 5 + np.tanh(np.linspace(-4, 4, n)) + rng.normal(0, 0.1, n),
    "year": lambda rng, n: 10 + 3 * np.sin(np.arange(n) * 2 * np.pi / 365) + rng.normal(0, 0.5, n),
}


@pytest.mark.parametrize("kind", UNRELATED)
@pytest.mark.parametrize("count", [40, 730])
def test_a_shared_trend_or_season_is_no_link(kind, count):
    assert share(lambda rng: best(UNRELATED[kind](rng, count), UNRELATED[kind](rng, count))[1], 60) <= 0.12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(120))
def test_odd_series_give_finite_answers(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([10, 11, 15, 30, 61, 200]))
    ticks = rng.choice([1, 1, 1, 2, 50][: rng.integers(1, 6)], count).cumsum()
    values = rng.choice([0, 1, 0.1, -3, 1e12][: rng.integers(1, 6)], count) * 1.0
    values = np.sort(values) if seed % 3 == 0 else values
    for each in detect(ticks, values, (7, 24)).anomalies:
        assert each.first <= each.peak <= each.last < count and np.isfinite([each.expected, each.score]).all()
    spaced = np.full((2, ticks[-1] + 1), np.nan)
    spaced[:, ticks] = values, rng.permutation(values)
    for link in links(*(surprises(each, 7 * (count > 14)) for each in spaced), 3):
        assert abs(link.correlation) <= 1 + 1e-9 and 0 <= link.p_value <= 1
