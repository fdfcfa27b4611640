"""The two tables of transitions, and the rule for waiting as a function."""

from itertools import product

import bowls
from bench import Bench
from tersefed_core.coordinator.deadlines import Clocks, Step, decide
from tersefed_core.coordinator.membership import TRANSITIONS, Change, Membership, SiteState
from tersefed_core.coordinator.stage import Phase, Stage
from tersefed_core.job import Sites
from tersefed_core.tasks.agreement import Summary


def after(state, *changes):
    for change in changes:
        state = TRANSITIONS[change].get(state, state)
    return state


def test_a_site_can_always_come_back_unless_it_is_out_for_good():
    way_back = Change.CONNECTS, Change.SUMMARISES, Change.IS_CHOSEN
    final = {SiteState.BARRED, SiteState.ASIDE}
    assert {state for state in SiteState if after(state, *way_back) != SiteState.READY} == final
    assert all(after(state, change) == state for state, change in product(final, Change))


def test_a_run_passes_its_phases_in_order_and_regroups_for_a_lost_member(monkeypatch):
    bench, phases = Bench(bowls.job(sites={"quorum": 2})), []
    enter = Stage.enter
    monkeypatch.setattr(Stage, "enter", lambda *given: (phases.append(given[1]), enter(*given)))
    bench.connect()
    bench.play_to_round(2)
    bench.tell(bench.run.expel, "s01", "it was revoked")
    bench.play()
    first, again = [Phase.AGREEING, Phase.SOLVING], list(Phase)
    assert phases == first + again


def with_present(*present):
    sites = Membership("abc", quorum=2)
    for site in present:
        sites.connect(site)
        sites.summarise(site, Summary(1, ""))
    return sites


def test_the_rule_starts_no_clock_unless_its_decision_is_kept():
    rules, sites, clocks = Sites(deadline=10, max_wait=100), with_present("a", "b"), Clocks()
    first = decide(rules, sites, None, clocks, 5.0)
    assert (first.step, first.sites, first.wake_at) == (Step.WAIT, {"c"}, 15.0)
    assert decide(rules, sites, None, clocks, 50.0).wake_at == 60.0
    assert decide(rules, sites, None, first.clocks, 15.0).step is Step.LEAVE_OUT
    assert decide(rules, with_present(*"abc"), None, first.clocks, 6.0).step is Step.GO_ON


def test_below_the_quorum_only_max_wait_counts():
    rules, sites = Sites(deadline=10, max_wait=100), with_present("a")
    first = decide(rules, sites, None, Clocks(deadline=1.0), 5.0)
    assert (first.step, first.sites, first.wake_at) == (Step.WAIT, {"b", "c"}, 105.0)
    assert decide(rules, sites, None, first.clocks, 105.0).step is Step.FAIL
    sites.connect("b")
    assert decide(rules, sites, None, first.clocks, 105.0).step is Step.WAIT
