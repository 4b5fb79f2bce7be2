"""Scores root causes (F1 over segments) and anomalies (the NAB standard profile) on labelled public data."""

import csv
import json
import math
from collections import defaultdict

import numpy as np

from callwarden_analytics.analysis.declarations import LISTED_ANOMALIES
from callwarden_analytics.analysis.methods import anomalies, causes

MINUTES = (1440, 10080)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def halves(cases, key):
    """Cases with one key stay together, since incidents of one stream resemble each other."""
    keys = sorted({key(case) for case in cases})
    return {
        "tuning": [case for case in cases if keys.index(key(case)) % 2 == 0],
        "held out": [case for case in cases if keys.index(key(case)) % 2],
        "all": cases,
    }


def found_causes(case, rows):
    leaves = defaultdict(lambda: np.zeros(4))
    for row in rows:
        at = 2 * (int(row["min"]) == case["anomaly_time"])
        leaves[tuple(row[name] for name in case["dimensions"])][at : at + 2] += (
            float(row["value"]),
            float(row["cnt"]),
        )
    labels, codes = zip(
        *(np.unique(column, return_inverse=True) for column in zip(*leaves, strict=True)), strict=True
    )
    sums = np.array(list(leaves.values())).T
    found = causes.explain(np.array(codes), causes.Amounts(*sums[:2]), causes.Amounts(*sums[2:])).causes
    return [
        {case["dimensions"][n]: str(labels[n][code]) for n, code in each.values.items()} for each in found
    ]


def f1(pairs):
    right = sum(segment in labelled for found, labelled in pairs for segment in found)
    return 2 * right / sum(len(found) + len(labelled) for found, labelled in pairs)


def found_anomalies(rows):
    """One detection for each anomaly that the tool lists, at its peak. Rows of one minute are averaged."""
    minutes = np.array([row["timestamp"] for row in rows], "datetime64[m]").astype(np.int64)
    ticks, groups = np.unique(minutes, return_inverse=True)
    values = np.bincount(groups, [float(row["value"]) for row in rows]) / np.bincount(groups)
    found = anomalies.detect(ticks, values, MINUTES).anomalies[:LISTED_ANOMALIES]
    return [int(np.searchsorted(minutes, ticks[each.peak])) for each in found]


def nab_raw(case, rows, detections):
    times = [row["timestamp"] for row in rows]
    windows = [[times.index(end) for end in window] for window in case["windows"]]
    detections = sorted(at for at in detections if at >= min(0.15 * len(rows), 750))
    score = 0.0
    for first, last in windows:
        hits = [at for at in detections if first <= at <= last]
        score += _sigmoid(-(last - hits[0] + 1) / (last - first + 1)) / _sigmoid(-1) if hits else -1
    for at in detections:
        if not any(first <= at <= last for first, last in windows):
            past = [(at - last) / (last - first) for first, last in windows if last < at]
            score += 0.11 * (_sigmoid(past[-1]) if past else -1)
    return score


def nab(raw, windows):
    return 100 * (raw + windows) / (2 * windows)


def _sigmoid(position):
    return -1.0 if position > 3 else 2 / (1 + math.exp(5 * position)) - 1
