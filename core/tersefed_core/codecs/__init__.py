"""Codecs: a vector to a few bytes and back."""

from functools import cache
from hashlib import blake2b, shake_128
from typing import get_args

import numpy as np

from tersefed_core.codecs.codec import Codec, Form, Space
from tersefed_core.codecs.scaled import ScaledCompressor
from tersefed_core.errors import InputError
from tersefed_core.registry import Registry

CODECS = Registry[Codec](
    "codec",
    {
        "none": "tersefed_core.codecs.plain:Plain",
        "rotate": "tersefed_core.codecs.rotate:Rotate",
        "shared": "tersefed_core.codecs.shared:Shared",
        "int8": "tersefed_core.codecs.int8:Int8",
        "randk": "tersefed_core.codecs.randk:RandK",
        "topk": "tersefed_core.codecs.topk:TopK",
        "sparse": "tersefed_core.codecs.sparse:Sparse",
        "lowrank": "tersefed_core.codecs.lowrank:LowRank",
    },
    entry_points="tersefed.codecs",
)


def make_codec(spec: str, space: Space, form: Form) -> Codec:
    """The codec that a job names as "name" or "name:argument", in the form that a method needs."""
    name, _, argument = spec.partition(":")
    cls = CODECS.find(name)
    if not cls.forms or not set(cls.forms) <= set(get_args(Form)):
        raise InputError(
            f"Codec '{name}' must set `forms` to a tuple of 'unbiased', 'contractive' or both."
        )
    if form not in cls.forms and "unbiased" not in cls.forms:
        raise InputError(
            f"Codec '{spec}' is not {form}, as this method needs. "
            "Use 'rotate:4', 'randk:0.3', 'int8' or 'none'."
        )
    try:
        codec = cls(argument.strip(), space, form if form in cls.forms else "unbiased")
        if not hasattr(codec, "space"):
            raise InputError("Its __init__ must call super().__init__(argument, space, form).")
        return codec if form in cls.forms else ScaledCompressor(codec)
    except InputError as error:
        raise InputError(f"Codec '{spec}' cannot be used. {error}") from None


@cache
def self_test() -> str:
    """A digest of seeded decodes. Two machines whose digests differ cannot keep one model."""
    cases: list[tuple[str, int, str, Form]] = [
        ("rotate:6", 301, "float64", "contractive"),
        ("rotate:3", 14, "float32", "unbiased"),
        ("rotate:4", 32896, "float32", "contractive"),
        ("randk:0.25", 64, "float64", "unbiased"),
    ]
    digest = blake2b(digest_size=8)
    for spec, size, dtype, form in cases:
        codec = make_codec(spec, Space(((size,),), dtype), form)
        noise = shake_128(spec.encode()).digest(round(4 * size / codec.ratio))
        # Made up, not encoded: encoders may round differently. Bytes below 64 keep it finite.
        vector = codec.decode(bytes(2) + (np.frombuffer(noise, np.uint8)[2:] & 63).tobytes(), 1)
        digest.update(vector.astype(vector.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()
