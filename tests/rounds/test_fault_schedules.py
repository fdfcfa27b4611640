"""Seeded storms of drops, delays, duplicates and crashes, over every family of methods."""

import random

import numpy as np
import pytest

import bowls
from bench import Bench
from weather import calm, storm

TOLERANCE = 1e-4
LOCAL = {"period": 3, "step_size": 0.3}
METHODS = [
    {"name": "lbfgs"},
    {"name": "mixed-extragradient"},
    {"name": "extragradient", "codec_up": "rotate:6", "codec_down": "rotate:6"},
    {"name": "masha1", "codec_up": "randk:0.7", "codec_down": "rotate:8"},
    {"name": "vr-masha2", "codec_up": "topk:0.7", "codec_down": "topk:0.7", "batches": 2},
    {"name": "pp-masha1"},
    {"name": "fedavg", "codec_up": "rotate:8", "codec_down": "rotate:8", **LOCAL},
    {"name": "fedavg", **LOCAL},
    {"name": "scaffold", **LOCAL},
    {"name": "adaptive", **LOCAL},
]
LOCAL_ROUNDS = 40


def check_schedule(seed):
    rng = random.Random(seed)
    method = METHODS[seed % len(METHODS)]
    local = "period" in method
    count = rng.randint(2, 4)
    sites = {"deadline": 10}
    if rng.random() < 0.5:
        sites["quorum"] = rng.randint(1, count - 1)
    if method["name"] == "pp-masha1" or (not local and rng.random() < 0.3):
        sites["fraction"] = 0.5
    stop = {"rounds": LOCAL_ROUNDS} if local else {"tolerance": TOLERANCE}
    bench = Bench(bowls.job(seed=seed, method=method, sites=sites, stop=stop), count)
    dead = rng.sample(bench.names, rng.randint(0, count - sites.get("quorum", count)))

    # A local-step method needs calm rounds at the end to settle on the sites that are left.
    for _ in range(rng.randint(1, 40)):
        if not local or bench.run.traffic.rounds < LOCAL_ROUNDS // 4:
            storm(bench, rng, 15)
    calm(bench, dead)

    record = bench.record
    assert record["status"] == ("finished" if local else "converged"), record["message"]
    assert set(record["sites"]) | set(record["left_out"]) == set(bench.names)
    members = [name for name in record["sites"] if name not in record["left_out"]]
    if method["name"] in ("fedavg", "adaptive"):
        members = [name for name in members if name not in dead]
    assert len(members) >= sites.get("quorum", count)
    best = bowls.solution([bench.names.index(name) for name in members])
    residual = np.linalg.norm(bowls.CURVATURE * (bench.point - best))
    # Compressed local steps hover near the answer, as the sites' updates never shrink.
    tolerance = (
        0.02 if local and ("codec_up" in method or method["name"] == "adaptive") else TOLERANCE
    )
    assert residual <= tolerance * np.linalg.norm(bowls.CURVATURE * best)


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_faults_never_give_a_wrong_answer_or_a_hang(first):
    for seed in range(first, first + 40):
        check_schedule(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(160, 1200, 130))
def test_a_thousand_more_schedules(first):
    for seed in range(first, first + 130):
        check_schedule(seed)
