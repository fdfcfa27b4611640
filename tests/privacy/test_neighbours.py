"""With the noise off, what one row can change in all that a site sends."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import private_tables as study
from private_tables import PrivateBench
from tersefed_core.job import Job
from tersefed_core.privacy import noise
from tersefed_core.privacy.clipped import NOISY, SENSITIVITY, TALLY
from tersefed_core.protocol.messages import MASKING, Kind
from tersefed_core.tables.private.rows import PrivateRows
from tersefed_core.tables.private.study import Study
from tersefed_core.tasks.task import Site

LABELS = {"logistic": "no", "linear": "-1e9", "classes": "low"}
ODD_ROWS = {
    "extreme": "1e300,-1e300,b,{}",
    "NaN": "nan,inf,,{}",
    "new level": "100,0,intensive care,{}",
    "new label": "50,5,a,perhaps",
    "words": "old,12%,A,{}",
    "decimal comma": '"1,5","1.234,5",a,{}',
    "stray quote": '50,"5,a,{}',
    "ragged": "50;5;a;{};;;;;;",
    "totals": "Total,99,,{}",
    "bad bytes": "50,\udcff\0,\udce9,{}",
    "header": study.HEADER,
}


def replay(job, data, messages, draws):
    """What the site sends but for its masked sums, and those sums before the masks."""
    site, first = PrivateBench(job, data).sites["s00"], len(draws)
    replies = [reply for message in messages if (reply := site.handle(message))]
    rest = [
        replace(own, payloads=[(n, len(d) if n == MASKING else bytes(d)) for n, d in own.payloads])
        for own in replies
    ]
    return rest, [draw.values for _, draw in draws[first:]]


@pytest.mark.parametrize("form", LABELS)
def test_a_row_moves_each_sum_by_at_most_its_sensitivity_and_nothing_else(
    form, tmp_path, monkeypatch, draws
):
    job, data = study.job(form, epsilon=50, min_rows=1), study.files(tmp_path, 2, 60, form)
    messages = PrivateBench(job, data).finish().heard["s00"]
    monkeypatch.setattr(noise, "discrete_gaussian", lambda variance, count: np.zeros(count, int))
    rows, (rest, sums), largest = study.lines(60, 0, form), replay(job, data, messages, draws), 0
    assert len(sums) == 36
    for name, odd in ODD_ROWS.items():
        study.write(data["s00"], [odd.format(LABELS[form]), *rows])
        other_rest, others = replay(job, data, messages, draws)
        assert other_rest == rest, name
        for one, other in zip(sums, others, strict=True):
            assert (one[TALLY] == other[TALLY]).all(), name
            largest = max(largest, moved := np.linalg.norm(one[NOISY] - other[NOISY]))
            assert moved <= SENSITIVITY, name
    assert largest > 0.999


def test_a_site_with_no_rows_sends_the_same_as_one_with_many(tmp_path, draws):
    job, data = study.job(), study.files(tmp_path, 2)
    messages = PrivateBench(job, data).finish().heard["s00"]
    rest, _ = replay(job, data, messages, draws)
    study.write(data["s00"], [])
    assert replay(job, data, messages, draws)[0] == rest
    assert {reply.kind for reply in rest} == {Kind.OPEN, Kind.ROUND}


@pytest.mark.parametrize("header", [None, ["other", "names"]])
@pytest.mark.parametrize("above", [[study.HEADER], []], ids=["under a header", "first"])
def test_a_job_cannot_guess_at_a_row_by_naming_its_cells_as_columns(above, header, tmp_path):
    """A refusal costs no ε, so it must be the same whether or not the guess is right."""
    columns = {"Smith": {"range": [0, 1]}, "positive": {"levels": ["no", "yes"]}}
    task = {"target": "positive", "columns": columns} | ({"header": header} if header else {})
    data, messages = study.files(tmp_path, 2), []
    for outcome in ("positive", "negative"):
        for path in data.values():
            path.write_text("\n".join([*above, f"54,2.5,Smith,{outcome}", *study.lines(9)]))
        messages.append(PrivateBench(study.job(task=task), data).finish().record["message"])
    assert messages[0] == messages[1] and "header lacks" in messages[0]


@pytest.mark.parametrize("form", LABELS)
def test_the_bounds_hold_whatever_is_broadcast(form, tmp_path):
    rows, rng = study.lines(21, 0, form), np.random.default_rng(0)
    own = Study.of(Job.load(study.job(form)).task)
    tables = [
        PrivateRows(own, Site("a", study.write(tmp_path / "a.csv", lines)))
        for lines in (rows, [ODD_ROWS["extreme"].format(LABELS[form]), *rows])
    ]

    def wild(*shape):
        odd = rng.choice([0, np.nan, np.inf, -1e308, 1e-320, 1e-170, 1e17, -1e17], shape)
        return np.where(rng.random(shape) < rng.choice([0, 0.1, 0.9]), odd, rng.normal(size=shape))

    with np.errstate(all="ignore"):
        for _ in range(300):
            scaling, bound = wild(2, 3), float(wild())
            model = scaling, wild(own.width + 1, own.width + 1), wild(own.width + 1, own.outputs)
            one, other = (
                [
                    t.moments(scaling),
                    t.squares(scaling, bound),
                    t.gradient(*model, bound),
                    t.quality(*model),
                ]
                for t in tables
            )
            assert all(np.linalg.norm(a - b) < 1 + 1e-9 for a, b in zip(one, other, strict=True))


@pytest.mark.parametrize("kind", [Kind.PROBE, Kind.REPORT, Kind.QUERY])
def test_nothing_else_can_be_asked_of_a_private_run(kind, tmp_path):
    bench = PrivateBench(study.job(), study.files(tmp_path, 2))
    bench.connect()
    bench.play_to_round(2)
    request = copy.copy(bench.links["s00"][0][-1])
    request.kind, request.payloads = kind, [*request.payloads, (255, b'{"topic": "metrics"}')]
    assert bench.sites["s00"].handle(request).kind == Kind.ERROR


def test_an_error_that_may_rest_on_rows_leaves_as_one_sentence(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(PrivateRows, "moments", lambda *_: float("patient 17"))
    record = PrivateBench(study.job(), study.files(tmp_path, 2)).finish().record
    assert record["message"].endswith("only the site's log has it. Ask its owner.")
    assert "patient 17" not in str(record) and "patient 17" in caplog.text
