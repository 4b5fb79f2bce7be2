import itertools

import numpy as np
import pytest

from callwarden_analytics.analysis.methods.causes import Amounts, explain

SHAPE = (5, 6, 4, 3)
CODES = np.array(list(itertools.product(*map(range, SHAPE)))).T


def inside(values):
    return np.all([CODES[n] == code for n, code in values.items()], axis=0)


def planted(rng, depth):
    return {int(n): int(rng.integers(SHAPE[n])) for n in rng.choice(len(SHAPE), depth, replace=False)}


def sales(rng, *factors):
    usual = rng.lognormal(7, 0.8, CODES.shape[1])
    before, after = (usual * rng.normal(1, 0.03, len(usual)) for _ in range(2))
    for values, factor in factors:
        after[inside(values) if values else ...] *= factor
    return Amounts(before), Amounts(after)


def named(segments):
    return sorted(sorted(each.values.items()) for each in segments)


def wanted(*causes):
    return sorted(sorted(each.items()) for each in causes)


def share_right(trial, runs=30):
    return np.mean([trial(np.random.default_rng(seed)) for seed in range(runs)])


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("factor", [0, 0.6, 2])
def test_a_planted_cause_of_a_sum_is_found_exactly(depth, factor):
    def trial(rng):
        cause = planted(rng, depth)
        return named(explain(CODES, *sales(rng, (cause, factor))).causes) == wanted(cause)

    assert share_right(trial) >= 0.9


def test_two_causes_are_both_found():
    def trial(rng):
        first, second = {0: 1, 1: int(rng.integers(6))}, {0: 3, 2: int(rng.integers(4))}
        return named(explain(CODES, *sales(rng, (first, 0.4), (second, 0.5))).causes) == wanted(first, second)

    assert share_right(trial) >= 0.9


def test_a_segment_that_moved_the_other_way_is_an_offset():
    found = explain(CODES, *sales(np.random.default_rng(1), ({0: 1}, 0.5), ({0: 2, 3: 0}, 1.6)))
    assert (named(found.causes), named(found.offsets)) == (wanted({0: 1}), wanted({0: 2, 3: 0}))


@pytest.mark.parametrize("depth", [1, 2])
def test_a_planted_cause_of_a_ratio_is_its_rate(depth):
    def trial(rng):
        cause, visits = planted(rng, depth), rng.lognormal(7, 0.8, CODES.shape[1])
        rates = rng.uniform(0.02, 0.06, len(visits))
        weights = [rng.poisson(visits) for _ in range(2)]
        before = Amounts(1.0 * rng.binomial(weights[0], rates), 1.0 * weights[0])
        after = Amounts(1.0 * rng.binomial(weights[1], rates * (1 + 2 * inside(cause))), 1.0 * weights[1])
        found = explain(CODES, before, after)
        return named(found.causes) == wanted(cause) and abs(found.mix.sum()) < 0.2 * found.rate.sum()

    assert share_right(trial) >= 0.9


def test_a_shift_of_mix_is_not_blamed_on_rates():
    rng = np.random.default_rng(2)
    visits, cheap = rng.lognormal(7, 0.8, CODES.shape[1]), inside({3: 2})
    rates, more = np.where(cheap, 0.01, 0.05), visits * (1 + 2 * cheap)
    found = explain(CODES, Amounts(visits * rates, visits), Amounts(more * rates, more))
    assert named(found.causes) == wanted({3: 2})
    assert found.rate.sum() == pytest.approx(0, abs=1e-12) and found.mix.sum() < -0.005


@pytest.mark.parametrize("noise", ["amounts", "counts", "few counts"])
@pytest.mark.parametrize("growth", [1, 0.7])
def test_noise_and_even_change_have_no_cause(noise, growth):
    def trial(rng):
        usual = rng.lognormal(4 if noise == "counts" else 0, 1, CODES.shape[1])
        counts = Amounts(1.0 * rng.poisson(usual)), Amounts(1.0 * rng.poisson(usual * growth))
        return not explain(CODES, *(sales(rng, ({}, growth)) if noise == "amounts" else counts)).causes

    assert share_right(trial, 50) >= 0.9


@pytest.mark.parametrize("seed", range(40))
def test_contributions_add_up_whatever_appears_vanishes_or_is_negative(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 40))
    codes, everything = rng.integers(0, 3, (int(rng.integers(1, 5)), count)), np.ones(count, bool)
    values, weights = rng.integers(-5, 20, (2, count)) * 1.0, rng.integers(0, 3, (2, count)) * 1.0
    weights[:, 0] = 1
    before, after = (Amounts(values[n], weights[n] if seed % 2 else None) for n in range(2))
    found = explain(codes, before, after)
    assert (found.rate + found.mix).sum() == pytest.approx(after.of(everything) - before.of(everything))
    assert np.all(sum(each.leaves.astype(int) for each in found.causes + found.offsets) <= 1)


@pytest.mark.parametrize(
    ("after", "cause"), [([60, 201, 148, 81], [{0: 0}]), ([90, 178, 137, 71], []), ([100, 200, 150, 80], [])]
)
def test_a_handful_of_leaves(after, cause):
    found = explain(
        np.array([range(4)]), Amounts(np.array([100.0, 200, 150, 80])), Amounts(1.0 * np.array(after))
    )
    assert named(found.causes) == wanted(*cause)


def test_customers_who_come_and_go_hide_neither_a_region_nor_a_lost_giant():
    rng, customers = np.random.default_rng(0), np.arange(400)
    codes = np.array([customers % 4, customers])
    before, after = (rng.uniform(50, 150, 400) * (rng.random(400) < 0.8) for _ in range(2))
    found = explain(codes, Amounts(before), Amounts(after * np.where(codes[0] == 2, 0.4, 1)))
    assert named(found.causes) == wanted({0: 2})
    before[7], after[7] = 9000, 0
    assert named(explain(codes, Amounts(before), Amounts(after)).causes) == wanted({1: 7})


def few_orders(rng, orders):
    codes = np.array(list(itertools.product(range(8), range(3), range(3)))).T
    totals = [np.bincount(rng.integers(72, size=orders), rng.lognormal(5, 0.7, orders), 72) for _ in range(2)]
    return explain(codes, *map(Amounts, totals))


@pytest.mark.parametrize("orders", [40, 150, 1000])
def test_a_few_random_orders_seldom_have_a_cause(orders):
    assert share_right(lambda rng: not few_orders(rng, orders).causes, 50) >= 0.85
