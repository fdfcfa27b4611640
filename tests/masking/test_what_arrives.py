"""All that a coordinator receives in a default run, held against what each site knew."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import chisquare, kstest

import table_helpers
import torch_tasks
from bench import Bench
from tersefed_core.aggregation.fields import Sum
from tersefed_core.aggregation.terms import Attempt, arithmetic, seal, wanted_parts
from tersefed_core.masking import wide
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import CHECK_BYTES, Window
from tersefed_core.protocol.messages import MASKING, Kind
from tersefed_core.site.gate import Contribution
from tersefed_core.site.masker import Masker

NO_MASKS = Masks([], [])
UNLIKELY = 1e-5
ROWS = [table_helpers.clinic(seed, 150 + 20 * seed, shift=seed / 2) for seed in range(3)]


class Wiretap(Bench):
    """It keeps each message that arrives, with the request and the values that it was made of."""

    def __init__(self, *arguments, **options):
        self.released, self.arrived = {}, {}
        super().__init__(*arguments, **options)
        self.connect()
        self.play()
        assert self.record["status"] in ("converged", "finished"), self.record["message"]

    def on_release(self, name, release):
        self.released[id(release.message)] = release

    def hear(self, name, message=None):
        self.arrived.setdefault(name, []).append(self.released[id(self.links[name][1][0])])
        super().hear(name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    written = table_helpers.write_sites(tmp_path_factory.mktemp("sites"), ROWS)
    return {f"s{index:02}": file for index, file in enumerate(written)}


def run(case, files, masks=True, partners=()):
    """With masks, the job and the sites have every default."""
    job = {} if masks else {"privacy": {"secure_aggregation": False}}
    if case == "network":
        job |= {"task": {"kind": "custom"}, "stop": {"rounds": 4}}
        return Wiretap(job, 3, torch_tasks.classify, consent=not masks, partners=partners)
    keys = {"table": {}, "inference": {"l2": 0}, "linear": {"kind": "linear"}}[case]
    return Wiretap(
        job | {"task": table_helpers.task(**keys)},
        3,
        None,
        files,
        consent=not masks,
        partners=partners,
    )


def contributions(releases):
    return [own for own in releases if isinstance(own.content, Contribution)]


def parts(release, payload):
    """Each part of a masked payload: its arithmetic, count of values, bits and bytes."""
    terms, at = release.content.layout.terms, 0
    windows = Attempt.from_bytes(bytes(release.request.payload(MASKING))).windows
    for term, place, window in wanted_parts(terms, windows):
        kind, count = arithmetic(term, window), term.part_sizes[place]
        size = kind.size_of(count, window.bits)
        yield kind, count, 8 * size // count if kind is wide else window.bits, payload[at:][:size]
        at += size + CHECK_BYTES
    assert at == len(payload)


def summed_bytes(release):
    """Those that carry sums, but for any that is filled up with zeros."""
    message = release.message
    if (payload := message.payload(MASKING)) is None:
        numeric = [bytes(data) for number, data in message.payloads if number < 254]
        return b"".join(numeric) + np.array(message.scalars).tobytes()
    return b"".join(data[: count * bits // 8] for _, count, bits, data in parts(release, payload))


def looks_uniform(releases):
    """The bytes, and also their changes from message to message, which a reused mask would show."""
    sent = [np.frombuffer(summed_bytes(own), np.uint8) for own in contributions(releases)]
    changes = [a[: len(b)] - b[: len(a)] for a, b in pairwise(sent)]
    counts = [np.bincount(np.concatenate(own), minlength=256) for own in (sent, changes)]
    assert counts[0].sum() > 300
    return all(chisquare(own).pvalue > UNLIKELY for own in counts)


def confirms_a_right_guess(releases):
    """Whether what was sent lies nearer to the site's true values, in its window, than chance."""

    def places(release, payload):
        for kind, count, bits, data in parts(release, payload):
            total = kind.Total(count, Window(-bits, bits, snapped=False))
            total.add(data)
            yield total.open(1, NO_MASKS, "float64")[0], bits

    gaps, rng = [], np.random.default_rng(0)
    for own in contributions(releases):
        if payload := own.message.payload(MASKING):
            windows = Attempt.from_bytes(bytes(own.request.payload(MASKING))).windows
            content = own.content
            bare = seal(content.layout.terms, content.values, content.weight, windows, NO_MASKS)
            for (sent, bits), (true, _) in zip(
                places(own, payload), places(own, bare), strict=True
            ):
                gaps.append((sent - true + rng.random(len(sent)) * 2.0**-bits) % 1)
    return kstest(np.concatenate(gaps), "uniform").pvalue < UNLIKELY


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, float) else []


@np.errstate(all="ignore")
def readable(site, releases):
    """Every number that can be read: as a scalar, in a document or packet, or at any offset."""
    found = []
    for release in releases:
        message, content = release.message, release.content
        document = message.document()
        found += [message.scalars, numbers_in(document.fields), *document.arrays.values()]
        if message.kind in (Kind.ROUND, Kind.PROBE):
            found += [own.decode() for own in message.packets(content.codecs, 0, site)]
        for _, data in message.payloads:
            found += [
                np.frombuffer(data, "<f8", (len(data) - at) // 8, at)
                for at in range(min(8, len(data)))
            ]
    return np.sort(np.concatenate([np.ravel(own).astype(float) for own in found]))


def own_figures(releases):
    """By name, every array that the site put into a sum: gradients, moments, Hessians, updates."""
    figures = {}
    for release in contributions(releases):
        content, request = release.content, release.request
        if request.kind == Kind.REPORT and request.query()[0] == "metrics":
            continue  # a site's own metrics may leave by name
        for term in content.layout.terms:
            if term.is_vector or (isinstance(term.field, Sum) and term.size > 1):
                value = content.values[term.name]
                own = np.ravel(value.decode() if hasattr(value, "decode") else value).astype(float)
                figures.setdefault(term.name, []).extend([own, own * content.weight])
    # Round numbers could be matched by chance.
    pooled = {name: np.concatenate(own) for name, own in figures.items()}
    telling = {
        name: own[abs((own * 10_240 + 0.5) % 1 - 0.5) > 1e-4] for name, own in pooled.items()
    }
    return {name: own for name, own in telling.items() if own.size}


def is_matched(figures, numbers):
    """Whether a figure is among the numbers, to ten digits."""
    reach = 1e-10 * np.abs(figures)
    return bool(
        np.any(
            np.searchsorted(numbers, figures + reach) > np.searchsorted(numbers, figures - reach)
        )
    )


def matches(releases, index, case):
    """The names of the site's figures, and of those among them that the record holds."""
    figures, numbers = own_figures(releases), readable(f"s{index:02}", releases)
    if case != "network":
        doses = np.array([float(row["dose"]) for row in ROWS[index] if row["dose"]])
        moments = [doses.mean(), doses.sum(), doses.var(), doses @ doses]
        figures["dose"] = np.outer(moments, 2.0 ** np.arange(-12, 13)).ravel()  # in any unit
    return set(figures), {name for name, own in figures.items() if is_matched(own, numbers)}


CASES = ["table", "inference", "linear", "network"]


@pytest.mark.parametrize("case", CASES)
def test_a_default_run_shows_nothing_of_any_site(case, files):
    bench = run(case, files)
    assert bench.record["privacy"]["secure_aggregation"]
    for index, releases in enumerate(bench.arrived.values()):
        assert looks_uniform(releases)
        assert not confirms_a_right_guess(releases)
        figures, matched = matches(releases, index, case)
        assert len(figures) >= (2 if case == "network" else 4) and not matched


@pytest.mark.parametrize("case", CASES)
def test_the_same_checks_fail_with_masks_off(case, files):
    for index, releases in enumerate(run(case, files, masks=False).arrived.values()):
        assert not looks_uniform(releases)
        figures, matched = matches(releases, index, case)
        assert matched == figures


@pytest.mark.parametrize("case", CASES)
def test_they_fail_too_where_the_masks_are_all_zero(case, files, monkeypatch):
    monkeypatch.setattr(Masker, "masks", lambda *_: NO_MASKS)
    for releases in run(case, files).arrived.values():
        assert not looks_uniform(releases)
        assert confirms_a_right_guess(releases)


@pytest.mark.parametrize("case", ["table", "network"])
def test_the_metrics_of_a_site_with_partners_go_only_into_sums(case, files):
    """Its own loss, asked for at many points, would give its gradient."""
    bench = run(case, files, partners=[["s00", "s01"]])
    assert bench.record["metrics"]
    for name, releases in bench.arrived.items():
        reports = [own.message.document() for own in releases if own.message.kind == Kind.REPORT]
        told = any(own.arrays or numbers_in(own.fields) for own in reports)
        assert told == (name == "s02")
