"""Who decides whether a run is masked: the job may ask, and each site's owner has the last word."""

from dataclasses import replace

import pytest

import bowls
import table_helpers
from bench import Bench, lasting_key
from tersefed_core.protocol.messages import Kind
from tersefed_core.site.gate import Contribution
from weather import calm

OFF, ON = ({"privacy": {"secure_aggregation": wish}} for wish in (False, True))
PAPER = {"method": {"name": "fedavg", "period": 3, "step_size": 0.3}, "stop": {"rounds": 15}}
CODEC = {"method": {"codec_up": "rotate:6"}}
PAIR = [["s00", "s01"]]


class Owners(Bench):
    """`rules` changes some sites' rules. `bare` has the sites that sent a sum with no masks."""

    def __init__(self, job, count=3, rules=None, dead=(), **options):
        self.rules, self.bare = rules or {}, set()
        super().__init__(job, count, **options)
        calm(self, dead)

    def rules_of(self, name):
        return replace(super().rules_of(name), **self.rules.get(name, {}))

    def on_release(self, name, release):
        summed = isinstance(release.content, Contribution) and release.content.layout.terms
        if summed and release.message.kind != Kind.NON_FINITE and not release.message.ticket:
            self.bare.add(name)

    @property
    def masked(self):
        assert self.record["status"] in ("converged", "finished"), self.record["message"]
        assert self.record["privacy"]["secure_aggregation"] == (not self.bare)
        return not self.bare

    def assert_refused(self, *words):
        assert self.record["status"] == "failed" and not self.bare
        for word in words:
            assert word in self.record["message"]


def pins(*names):
    return {"partners": {n: lasting_key(n).public_key().public_bytes_raw() for n in names}}


@pytest.mark.parametrize(
    ("job", "masked"),
    [({}, True), (PAPER, False), (CODEC, False), (OFF, False), (PAPER | ON, True)],
)
def test_where_all_consent_only_a_job_about_bytes_or_one_that_asks_goes_unmasked(job, masked):
    assert Owners(bowls.job(**job)).masked == masked


@pytest.mark.parametrize("job", [{}, PAPER, CODEC])
def test_one_site_that_insists_masks_the_whole_run(job):
    assert Owners(bowls.job(**job), rules={"s01": {"allow_unmasked": False}}).masked


def test_a_job_that_turns_masks_off_is_refused_by_name():
    bench = Owners(bowls.job(**OFF), rules={"s01": {"allow_unmasked": False}})
    bench.assert_refused("s01", "Remove privacy.secure_aggregation", "--allow-unmasked")


def test_with_a_quorum_such_a_job_goes_on_without_the_site_that_refuses():
    bench = Owners(bowls.job(**OFF, sites={"quorum": 2}), rules={"s01": {"allow_unmasked": False}})
    bench.assert_solved([0, 2])
    assert bench.bare == {"s00", "s02"} and "masks" in bench.record["left_out"]["s01"]


def test_a_job_for_one_of_several_sites_needs_its_consent():
    Owners(bowls.job(), 1, consent=False).assert_refused("only site", "--allow-unmasked")
    Owners(bowls.job(**ON), 1).assert_refused("asks for secure aggregation", "Add a site")
    assert not Owners(bowls.job(), 1).masked


@pytest.mark.parametrize("job", [{}, PAPER])
def test_a_quorum_of_one_never_makes_a_sum_of_one(job):
    job = bowls.job(**job, sites={"quorum": 1, "max_wait": 60})
    Owners(job, 2, consent=False, dead=["s01"]).assert_refused("waited 60 s for s01")


def test_a_site_that_insists_and_comes_late_turns_masks_on_before_it_answers():
    job = bowls.job(**CODEC, sites={"quorum": 2, "deadline": 1})
    bench = Owners.__new__(Owners)
    bench.rules, bench.bare = {"s02": {"allow_unmasked": False}}, set()
    Bench.__init__(bench, job)
    bench.connect("s00", "s01")
    bench.play()
    bench.wait(2)
    bench.play_to_round(2)
    calm(bench, ())
    bench.assert_solved(range(3))
    assert bench.bare == {"s00", "s01"}
    assert "not throughout" in bench.record["privacy"]["summary"]
    assert bench.record["privacy"]["exceptions"]


# Partners.


def test_a_pin_that_is_not_returned_is_named():
    bench = Owners(bowls.job(), consent=False, rules={"s00": pins("s01")})
    bench.assert_refused("s00", "partner s01, which does not have s00 in its own --partners")


def test_a_pin_of_the_wrong_key_is_named():
    wrong = {"partners": {"s01": pins("s02")["partners"]["s02"]}}
    bench = Owners(bowls.job(), consent=False, partners=PAIR, rules={"s00": wrong})
    bench.assert_refused("is not signed", "tersefed site key")


def test_a_job_that_lacks_a_partner_is_refused_or_goes_on_without_the_site():
    options = {"consent": False, "partners": [["s00", "elsewhere"]]}
    Owners(bowls.job(), **options).assert_refused("partner elsewhere", "not among the job's sites")
    Owners(bowls.job(sites={"quorum": 2}), **options).assert_solved([1, 2])


@pytest.mark.parametrize("job", [{}, PAPER])
def test_a_site_sits_out_while_its_partner_is_away(job):
    bench = Owners(
        bowls.job(**job, sites={"quorum": 2}), 4, consent=False, partners=PAIR, dead=["s01"]
    )
    assert bench.masked and bench.point == pytest.approx(bowls.solution([2, 3]), abs=1e-4)
    assert "partner" in bench.record["left_out"]["s00"]


def test_partners_that_form_a_chain_count_as_one_group():
    rules = {"s00": pins("s01"), "s01": pins("s00", "s02"), "s02": pins("s01")}
    Owners(bowls.job(), 5, rules, consent=False).assert_solved(range(5))
    job = bowls.job(sites={"quorum": 2})
    Owners(job, 5, rules, consent=False, dead=["s02"]).assert_solved([3, 4])


def test_a_codec_for_one_partner_alone_is_refused():
    job = bowls.job(method={"codec_up": {"s01": "topk:0.01", "default": "none"}})
    Owners(job, consent=False, partners=PAIR).assert_refused("differently from its partners")


# Tables.


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    rows = [table_helpers.clinic(seed) for seed in range(4)]
    files = table_helpers.write_sites(tmp_path_factory.mktemp("sites"), rows)
    data = {f"s{index:02}": file for index, file in enumerate(files)}

    def fit(keys, **options):
        job = {"task": table_helpers.task(**keys)}
        return Owners(job, 4, task=None, data=data, **{"consent": False} | options)

    return fit


def test_the_worst_site_objective_needs_consent(tables):
    tables({"objective": "worst-site"}).assert_refused("worst-site", "--allow-unmasked")
    record = tables({"objective": "worst-site"}, consent=True).record
    assert record["status"] == "converged"


def test_a_job_that_holds_out_one_partner_is_refused(tables):
    bench = tables({"holdout_sites": ["s01"]}, partners=PAIR)
    bench.assert_refused("differently from its partners", "Treat them alike")
    assert tables({"holdout_sites": ["s00", "s01"]}, partners=PAIR).masked


def test_a_job_that_holds_out_all_but_one_site_needs_its_consent(tables):
    tables({"holdout_sites": ["s01", "s02", "s03"]}).assert_refused(
        "s00 is the only site that trains"
    )
