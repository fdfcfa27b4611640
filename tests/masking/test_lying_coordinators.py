"""Each trick gets nothing from a site with partners, and does work where its defence is missing."""

from dataclasses import replace

import numpy as np
import pytest

from mock_coordinator import (
    DEAD,
    FINE,
    LIVE,
    SIZE,
    A,
    B,
    C,
    D,
    MockCoordinator,
    is_noise,
    read,
    refusal,
    secret,
    shows,
)
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.documents import Document
from tersefed_core.masking.keyring import Keyring
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import Window
from tersefed_core.methods.solvers.questions import OWN_LOSS
from tersefed_core.protocol.keys import Cohort, Partner
from tersefed_core.protocol.messages import MASKING, SEALED, Kind, Message, payloads_of_query
from tersefed_core.site import contexts, masker, participant

with_and_without_partners = pytest.mark.parametrize("pinned", [True, False])


def pair(pinned=True):
    hub = MockCoordinator(pinned)
    assert hub.gather(A, B) == {A: None, B: None}
    return hub


@with_and_without_partners
def test_an_honest_request_gives_the_sum_and_neither_part(pinned):
    hub = pair(pinned)
    first, second = hub.ask(A), hub.ask(B)
    assert shows(read(first, second), A, B)
    assert is_noise(read(first)) and is_noise(read(second))


# Keys.


@pytest.mark.parametrize("name", [B, "ghost"])
def test_without_partners_a_swapped_key_or_an_invented_site_shows_a_site(name):
    hub = MockCoordinator(pinned=False)
    hub.invent(name)
    hub.gather(A, name)
    assert shows(read(hub.ask(A), hub.ask(name)), A)


@pytest.mark.parametrize("voucher", ["the true one", "forged", "for another job"])
def test_a_partners_swapped_key_is_refused(voucher):
    hub = MockCoordinator(pinned=True)
    true = hub.cards[B]
    hub.invent(B, vouches=True)
    if voucher == "the true one":
        hub.cards[B] = replace(hub.cards[B], vouchers=true.vouchers)
    elif voucher == "for another job":
        hub.cards[B] = MockCoordinator(pinned=True, seed=7).cards[B]
    assert "partner s01 is not signed" in refusal(hub.gather(A, B)[A])
    assert "has not said among whom" in refusal(hub.ask(A))


def test_a_refused_cohort_does_not_leave_the_last_one_in_force():
    hub = pair()
    assert "lacks s01" in refusal(hub.gather(A, C)[A])
    assert "has not said among whom" in refusal(hub.ask(A))


def test_an_invented_site_cannot_stand_in_for_a_partner():
    hub = MockCoordinator(pinned=True)
    hub.invent("ghost", vouches=True)
    assert "lacks s01" in refusal(hub.gather(A, "ghost")[A])
    cohort = hub.roster.seen_by(A)
    card, place = hub.cards["ghost"], hub.roster.places["ghost"]
    posing = replace(cohort, partners={B: Partner(place, card.key, card.vouchers[A])})
    assert "not signed" in refusal(hub.introduce(A, posing))


def test_invented_sites_beside_the_partners_get_only_the_partners_sum():
    hub = MockCoordinator(pinned=True)
    hub.invent("ghost")
    hub.gather(A, B, "ghost")
    first, second, ghost = map(hub.ask, (A, B, "ghost"))
    assert shows(read(first, second, ghost), A, B)
    assert is_noise(read(first, ghost))


def test_a_partners_key_is_used_whatever_key_the_ring_has_in_its_place():
    hub = pair()
    hub.invent("ghost")
    cohort = hub.roster.seen_by(A)
    hub.introduce(A, replace(cohort, keys=dict.fromkeys(cohort.keys, hub.cards["ghost"].key)))
    assert shows(read(hub.ask(A), hub.ask(B)), A, B)


@with_and_without_partners
@pytest.mark.parametrize("cloned", [A, B])
def test_a_cloned_key_is_refused(pinned, cloned):
    hub = MockCoordinator(pinned)
    hub.gather(A, B, C)
    cohort = hub.roster.seen_by(A)
    keys = {**cohort.keys, hub.roster.places[C]: hub.cards[cloned].key}
    assert "two sites one key" in refusal(hub.introduce(A, replace(cohort, keys=keys)))


def test_a_cloned_key_would_cancel_itself_if_it_passed_and_signs_went_by_place(monkeypatch):
    by_keys = masker._Pair
    monkeypatch.setattr(masker, "_require_distinct", lambda keys: None)
    hub = MockCoordinator(pinned=False)
    either_side = Cohort(3, 1, {0: hub.cards[B].key, 2: hub.cards[B].key})
    hub.introduce(A, either_side)
    assert is_noise(read(hub.ask(A)))
    monkeypatch.setattr(masker, "_Pair", lambda at, key, _, own: by_keys(at, key, at > 1, own))
    hub.introduce(A, either_side)
    assert shows(read(hub.ask(A, ticket=2)), A)


@pytest.mark.parametrize("key", [bytes(32), (1).to_bytes(32, "little")])
def test_a_key_that_would_make_the_secret_public_is_refused(key):
    hub = MockCoordinator(pinned=False)
    assert "not valid" in refusal(hub.introduce(A, Cohort(2, 0, {1: key})))


# Different points. At the dead one, the second site adds nothing to the sum.


def by_broadcast(hub):
    return hub.ask(A, LIVE), hub.ask(B, DEAD)


def by_snapshot(hub):
    hub.snapshot(B, DEAD)
    return hub.ask(A), hub.ask(B)


def by_relabelling(hub):
    """When they are asked again both hold the same point, but one has its answer from before."""
    hub.ask(B, DEAD)
    hub.snapshot(B, LIVE)
    return hub.ask(A, ticket=2), hub.ask(B, ticket=2)


@pytest.mark.parametrize("trick", [by_broadcast, by_snapshot, by_relabelling])
def test_different_points_give_partners_noise_and_show_any_other_site(trick):
    assert is_noise(read(*trick(pair(pinned=True))))
    assert shows(read(*trick(pair(pinned=False))), A)


def test_partners_agree_however_they_came_to_the_same_point():
    hub = pair()
    hub.snapshot(B, LIVE)
    assert shows(read(hub.ask(A), hub.ask(B)), A, B)


@with_and_without_partners
def test_different_windows_give_noise(pinned):
    hub = pair(pinned)
    assert is_noise(read(hub.ask(A), hub.ask(B, window=Window(40, FINE.bits))))


# Many grids.


def twos_in_the_first_secret(hub):
    """With no dither, a sum on a grid of 2ᵏ is a step short unless 2ᵏ divides each site's value."""
    total, twos = secret(A) + secret(B), np.zeros(SIZE, int)
    for k in range(1, 7):
        window = Window(k, 32, snapped=False)
        replies = [hub.ask(name, ticket=k, window=window) for name in (A, B)]
        twos += read(*replies, window=window) > total + 2**k / 2
    return twos


def test_the_same_point_on_many_grids_shows_only_the_sum(monkeypatch):
    truth = sum(secret(A) % 2**k == 0 for k in range(1, 7))
    assert len(set(truth)) > 3
    assert not twos_in_the_first_secret(pair()).any()
    monkeypatch.setattr(Masks, "dither", lambda self, count: np.zeros(count, np.int64))
    assert np.array_equal(twos_in_the_first_secret(pair()), truth)


# Opened masks.


def asked_with_own_masks(pinned):
    hub = MockCoordinator(pinned)
    hub.gather(A, B, C, D)
    return hub, {name: hub.ask(name, own_masks=True) for name in (A, B, C, D)}


@with_and_without_partners
def test_a_late_reply_stays_under_its_own_mask(pinned):
    hub, replies = asked_with_own_masks(pinned)
    keys = {name: hub.unmask(name, [A, B, C])[D] for name in (A, B, C)}
    assert is_noise(read(replies[D], opened=hub.masks_of(D, keys)))
    assert "still hide this site" in refusal(hub.unmask(D, [A, B, C]))
    # That one mask is all that is left, and a site with no partners opens it if it is lied to.
    keys |= hub.unmask(D, [A, B, C, D])
    assert shows(read(replies[D], opened=hub.masks_of(D, keys)), D)


def test_a_late_partner_stays_hidden_even_if_it_is_told_that_it_was_counted():
    hub, replies = asked_with_own_masks(pinned=True)
    keys = {name: hub.unmask(name, [C, D])[A] for name in (C, D)} | hub.unmask(A, [A, B, C, D])
    assert is_noise(read(replies[A], opened=hub.masks_of(A, keys)))


def test_different_lists_of_who_answered_show_a_site_with_no_partners():
    hub, replies = asked_with_own_masks(pinned=False)
    keys = hub.unmask(A, [A, C]) | {C: hub.unmask(C, [C, D])[A]}
    assert shows(read(replies[A], opened=hub.masks_of(A, keys)), A)


def test_no_list_of_who_answered_opens_the_pair_of_partners():
    hub, replies = asked_with_own_masks(pinned=True)
    assert "still hide this site" in refusal(hub.unmask(A, [A, C]))
    assert "still hide this site" in refusal(hub.unmask(B, [B, C, D]))
    keys = hub.unmask(A, [A, B])
    assert keys.keys() == {A, C, D}
    assert is_noise(read(replies[A], opened=hub.masks_of(A, keys)))


def test_a_site_opens_for_one_list_only_and_never_as_the_only_one():
    hub, _ = asked_with_own_masks(pinned=False)
    assert "still hide this site" in refusal(hub.unmask(A, [A]))
    assert hub.unmask(A, [A, B]) == hub.unmask(A, [A, B])
    assert "other sites as having answered" in refusal(hub.unmask(A, [A, C]))


def test_a_reply_with_no_mask_of_its_own_is_never_opened():
    hub, _ = asked_with_own_masks(pinned=False)
    hub.ask(A, ticket=2)
    assert "none can be" in refusal(hub.unmask(A, [A, B]))


# Tickets.


def same_request_at_the_dead_point(hub, name):
    hub.begin(name)
    return hub.ask(name, DEAD)


def difference(first, second):
    return (read(first) - read(second) + 2**23) % 2**24 - 2**23


@with_and_without_partners
def test_a_replayed_ticket_gets_the_same_bytes_or_none(pinned):
    hub = pair(pinned)
    first = hub.ask(A)
    assert same_request_at_the_dead_point(hub, A).payloads == first.payloads
    assert is_noise(difference(first, hub.ask(A, DEAD, ticket=2)))
    assert same_request_at_the_dead_point(hub, A) is None


def test_a_mask_that_was_used_twice_would_show_the_site():
    hub = pair(pinned=False)
    first = hub.ask(A)
    hub.sites[A]._gate._sent = None
    assert shows(difference(first, same_request_at_the_dead_point(hub, A)), A)


# Sealed secrets.


def counts_under(hub, dealers):
    """Each site puts its values in the half of an array that the secret picks, as a hash would."""
    replies = []
    for name, dealer in zip((A, B), dealers, strict=True):

        def answer(topic, given, key, own=secret(name)[: SIZE // 2]):  # noqa: B008
            return {"counts": np.roll(np.r_[own, 0 * own], key[0] % 2 * len(own))}

        site = hub.sites[name]
        site._run.data = replace(site._run.data, answer=answer)
        ring = Keyring("dealer", site._gate.keyring._job, bytes([dealer]))
        box = ring.deal([hub.cards[A].key, hub.cards[B].key])[name == B]
        told = [(SEALED, ring.public + box), (MASKING, Attempt([FINE]).to_bytes())]
        told += payloads_of_query("levels", Document())
        replies.append(hub.send(name, Message(Kind.QUERY, 1, 0, 1, payloads=told, ticket=1)))
    return read(*replies).reshape(2, -1)


def test_different_sealed_secrets_give_noise(monkeypatch):
    half, others = slice(SIZE // 2), range(1, 8)
    assert np.array_equal(counts_under(pair(), (0, 0)).sum(axis=0), (secret(A) + secret(B))[half])
    assert all(is_noise(counts_under(pair(), (0, other))) for other in others)
    whole = contexts.of_question
    monkeypatch.setattr(contexts, "of_question", lambda message, *before: whole(message))
    halves = [own for other in others for own in counts_under(pair(), (0, other))]
    assert any(np.array_equal(own, secret(A)[half]) for own in halves)


# Weights.


def test_a_zero_share_does_not_take_a_partner_out_of_the_sum(monkeypatch):
    hub = pair()
    assert "another share" in refusal(hub.begin(B, share=1e-12))
    hub.begin(B, share=0.0)
    assert shows(read(hub.ask(A), hub.ask(B)), A, B)
    monkeypatch.setattr(participant, "_own_weight", lambda task, told, share: (share, 4 * share))
    hub = pair()
    hub.begin(B, share=0.0)
    assert shows(read(hub.ask(A), hub.ask(B)), A)


def test_an_epoch_that_began_without_masks_gives_no_masked_sum(monkeypatch):
    """In such an epoch a site takes its weight from the coordinator."""

    def trick(hub):
        hub.begin(A, share=1.0, masked=False)
        hub.begin(B, share=0.0, masked=False)
        return hub.ask(A), hub.ask(B)

    assert all(map(refusal, trick(pair())))
    monkeypatch.setattr(participant.Participant, "_context", lambda *_: masker.Context(b"any"))
    assert shows(read(*trick(pair())), A)


@pytest.mark.parametrize("consent", [False, True])
def test_an_answer_that_was_refused_leaves_no_memory(consent):
    """With its loss in memory, a site would weigh itself by how far that exceeds a given level."""
    method = {"name": "lbfgs", "codec_up": "none:64", "codec_down": "none:64"}
    hub = MockCoordinator(pinned=True, consent=consent, method=method)
    hub.gather(A, B)
    assert hub.begin(A, method=method) is None
    first = hub.send(A, Message(Kind.ROUND, 1, 1, 1, OWN_LOSS))
    assert first.kind == (Kind.ROUND if consent else Kind.ERROR)
    second = hub.send(A, Message(Kind.ROUND, 1, 1, 2, 0, scalars=[-1.0]))
    assert second.kind == (Kind.ROUND if consent else Kind.LOST)


def test_different_terms_give_noise():
    hub = pair()
    hub.begin(B, members=5)
    assert is_noise(read(hub.ask(A), hub.ask(B)))


# No masks.


@with_and_without_partners
@pytest.mark.parametrize("how", [{"window": None}, {"window": None, "ticket": 0}, {"ticket": 0}])
def test_a_request_with_no_masks_is_refused(pinned, how):
    assert "--allow-unmasked" in refusal(pair(pinned).ask(A, **how))


def test_a_sum_of_one_is_refused():
    hub = MockCoordinator(pinned=False)
    hub.gather(A)
    assert "holds no other site" in refusal(hub.ask(A))


@pytest.mark.parametrize("why", [{"consent": True}, {"alone": True}])
def test_a_site_that_consents_or_is_alone_does_answer_with_no_masks(why):
    reply = MockCoordinator(pinned=False, **why).ask(A, window=None)
    assert shows(np.frombuffer(reply.payload(0)), A)


def test_a_site_with_partners_does_not_believe_that_it_is_alone():
    hub = MockCoordinator(pinned=True, alone=True)
    assert "--allow-unmasked" in refusal(hub.ask(A, window=None))
    assert "lacks s01" in refusal(hub.gather(A)[A])
