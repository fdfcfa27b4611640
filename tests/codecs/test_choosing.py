"""Names, arguments, forms and plug-ins."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tersefed
from codec_cases import UNBIASED, build, error, round_trip, sample
from tersefed_core.codecs import CODECS
from tersefed_core.errors import InputError, NonFiniteError, PacketError


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(CODECS, "_entries", dict(CODECS._entries))


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        *((f"rotate:{bits}", "from 1 to 8, as in 'rotate:6'") for bits in (0, 9, 2.5, "x", "4:4")),
        *((f"topk:{share}", "as in 'topk:0.3'") for share in ("", 0, 30, -1, "nan", "0,3")),
        ("randk", "as in 'randk:0.3'"),
        ("sparse:0.1:9", "as in 'sparse:0.05:2'"),
        ("lowrank:0", "as in 'lowrank:4'"),
        ("lowrank:4:", "as in 'lowrank:4:8'"),
        ("int8:4", "'rotate:BITS'"),
        ("none:16", "'none:64'"),
        ("rotat:4", "Did you mean 'rotate'"),
    ],
)
def test_a_bad_name_or_argument_is_told_what_would_work(spec, remedy):
    with pytest.raises(InputError, match=remedy):
        build(spec, "contractive", 10)


@pytest.mark.parametrize("spec", ["topk:0.3", "sparse:0.1", "lowrank:2"])
def test_a_biased_codec_is_refused_with_unbiased_ones_named(spec):
    with pytest.raises(InputError, match=f"'{spec}' is not unbiased") as refusal:
        build(spec, "unbiased", 10)
    offered = str(refusal.value).split("'")[3::2]
    assert offered
    assert set(offered) <= set(UNBIASED)


def test_a_share_may_be_a_percentage():
    assert build("randk: 25%", "unbiased", 100).q == 4


def test_a_codec_that_is_only_unbiased_is_divided_by_its_q():
    unbiased, contractive = (build("randk:0.25", form, 100) for form in ("unbiased", "contractive"))
    vector = sample(unbiased)
    assert contractive.delta == unbiased.q == 4
    assert np.array_equal(4 * round_trip(contractive, vector), round_trip(unbiased, vector))


def test_a_plug_in_that_states_no_form_is_told_to():
    tersefed.register("formless")(type("Formless", (tersefed.Codec,), {}))
    with pytest.raises(InputError, match="must set `forms`"):
        build("formless", "contractive", 10)


def test_a_plug_in_that_skips_its_base_class_is_told_to_call_it():
    methods = dict.fromkeys(["__init__", "encode", "decode"], lambda *_: None)
    tersefed.register("orphan")(
        type("Orphan", (tersefed.Codec,), methods | {"forms": ("unbiased",)})
    )
    with pytest.raises(InputError, match=r"must call super\(\)"):
        build("orphan", "contractive", 10)


def test_the_example_plug_in_keeps_the_contract():
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "plugin_codec.py"))
    codec = build("float16", "contractive", 100)
    vector = sample(codec, "heavy") * 1e-200
    assert 0 < error(round_trip(codec, vector), vector) < 1 - 1 / codec.delta
    assert not round_trip(codec, np.zeros(100)).any()
    assert codec.ratio == 400 / 208
    with pytest.raises(NonFiniteError):
        codec.encode(np.full(100, np.nan), 0)
    for bad in (b"", bytes(207), bytes(210), bytes(8) + b"\x00\x7c" * 100):
        with pytest.raises(PacketError):
            codec.check(bad, 0)
