"""Seeded drops, delays, duplicates and crashes on a bench, and the calm after them."""

import pytest

MOST_STEPS = 200_000


def draw_partners(rng, count):
    """One group or several, and perhaps sites that are in none."""
    names, groups = rng.sample([f"s{index:02}" for index in range(count)], count), []
    while len(names) >= 2 and (not groups or rng.random() < 0.6):
        groups.append([names.pop() for _ in range(min(rng.randint(2, 3), len(names)))])
    return groups


def draw_dead(rng, bench, quorum):
    """Sites that never come back, and with them the partners that they strand."""
    dead = rng.sample(bench.names, rng.randint(0, len(bench.names) - quorum))
    lost = {*dead, *(name for group in bench.partners if {*group} & {*dead} for name in group)}
    return (dead, lost) if len(bench.names) - len(lost) >= quorum else ([], set())


def storm(bench, rng, steps):
    """Delivers messages in any order across sites, with a fault now and then."""
    frozen = set()
    for _ in range(steps):
        if bench.run.outcome:
            return
        name, luck = rng.choice(bench.names), rng.random()
        down, up = bench.links.get(name, ((), ()))
        if luck < 0.02:
            bench.cut(name)
        elif luck < 0.035:
            bench.restart_site(name)
        elif luck < 0.042:
            bench.restart_coordinator()
        elif luck < 0.06:
            frozen ^= {name}
        elif luck < 0.12:
            bench.wait(rng.choice([0.1, 1.0, 3.0, 20.0]))
        elif luck < 0.17 and (queue := rng.choice([down, up])):
            queue.insert(rng.randint(1, len(queue)), queue[0])
        elif name not in bench.links:
            bench.connect(name)
        elif up and rng.random() < 0.7:
            bench.hear(name)
        elif down and name not in frozen:
            bench.work(name)


def calm(bench, dead):
    for name in dead:
        bench.cut(name)
    bench.connect(*(name for name in bench.names if name not in dead))
    for _ in range(100):
        steps = iter(range(MOST_STEPS))
        bench.play(until=lambda steps=steps: next(steps, None) is None)
        if bench.run.outcome:
            return
        assert bench.run.wake_at is not None, f"hung: {bench.record['message']}"
        bench.wait(bench.run.wake_at - bench.now)
    pytest.fail("the run never ends")
