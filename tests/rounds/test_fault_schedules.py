"""Seeded storms of drops, delays, duplicates and crashes, over every family of methods."""

import random

import numpy as np
import pytest

import bowls
from audit import AuditedBench
from weather import calm, draw_dead, draw_partners, storm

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
OWNERS = ["consent", "insist", "pin partners"]


def check_schedule(seed, owners):
    rng = random.Random(seed)
    method = METHODS[seed % len(METHODS)]
    local, consent = "period" in method, owners == "consent"
    count = rng.randint(2, 4 if consent else 5)
    sites = {"deadline": 10}
    if rng.random() < 0.5:
        sites["quorum"] = rng.randint(1, count - 1)
    if method["name"] == "pp-masha1" or rng.random() < 0.3:
        sites["fraction"] = 0.5
    stop = {"rounds": LOCAL_ROUNDS} if local else {"tolerance": TOLERANCE}
    partners = draw_partners(rng, count) if owners == "pin partners" else ()
    job = bowls.job(seed=seed, method=method, sites=sites, stop=stop)
    job["report"] = {"every": rng.choice([0, 0, 2 if local else 20])}
    bench = AuditedBench(job, count, consent=consent, partners=partners)
    quorum = max(sites.get("quorum", count), 1 if consent else 2)
    dead, lost = draw_dead(rng, bench, quorum)

    # A local-step method needs calm rounds at the end to settle on the sites that are left.
    for _ in range(rng.randint(1, 40)):
        if not local or bench.run.traffic.rounds < LOCAL_ROUNDS // 4:
            storm(bench, rng, 15)
    calm(bench, dead)

    record = bench.record
    assert not bench.faults
    assert record["status"] == ("finished" if local else "converged"), record["message"]
    assert set(record["sites"]) | set(record["left_out"]) == set(bench.names)
    members = [name for name in record["sites"] if name not in record["left_out"]]
    if method["name"] in ("fedavg", "adaptive"):
        members = [name for name in members if name not in lost]
    assert len(members) >= quorum
    assert consent or (record["privacy"]["secure_aggregation"] and bench.audited)
    if local and "fraction" in sites:
        return  # the model follows the last samples, so only the audit of its sums can judge it
    best = bowls.solution([bench.names.index(name) for name in members])
    residual = np.linalg.norm(bowls.CURVATURE * (bench.point - best))
    # Compressed local steps hover near the answer, as the sites' updates never shrink.
    tolerance = (
        0.02 if local and ("codec_up" in method or method["name"] == "adaptive") else TOLERANCE
    )
    assert residual <= tolerance * np.linalg.norm(bowls.CURVATURE * best)


@pytest.mark.parametrize("owners", OWNERS)
def test_faults_never_give_a_wrong_answer_or_a_hang(owners):
    for seed in range(10):
        check_schedule(seed, owners)


@pytest.mark.slow
@pytest.mark.parametrize("owners", OWNERS)
@pytest.mark.parametrize("first", range(10, 100, 45))
def test_hundreds_more_schedules(first, owners):
    for seed in range(first, first + 45):
        check_schedule(seed, owners)
