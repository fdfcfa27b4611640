"""From the methods, codecs and steps that the user named to the jobs that are compared."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from tersefed_core.codecs import CODECS, make_codec
from tersefed_core.codecs.codec import Space
from tersefed_core.coordinator.plan import check_job
from tersefed_core.errors import InputError
from tersefed_core.job import Job
from tersefed_core.methods import METHODS
from tersefed_core.methods.method import MethodSettings
from tersefed_core.sections import plain

_UNTUNED = "step_size=auto codec"
_FOR_LOSSES = [f"auto {_UNTUNED}=auto", f"auto {_UNTUNED}=none", f"masha1 {_UNTUNED}=auto"]
_FOR_GAMES = [*_FOR_LOSSES, f"masha2 {_UNTUNED}=auto", f"extragradient {_UNTUNED}=none"]
_FOR_TRAINING = ["adaptive codec=auto", "adaptive codec=none", "fedavg codec=none"]
_FOR_FLEETS = ["fleet codec=auto", *_FOR_TRAINING[1:]]
"""`fleet` always compresses, so `adaptive` stands in for it without compression."""
_HAVE_COLUMNS = ("method.codec", "method.codec_up", "method.codec_down", "method.step_size")


@dataclass(frozen=True)
class Variant:
    """The job with one choice of method, codecs and step."""

    job: Job
    extras: str = ""
    """The keys that were set for it, beyond its codecs and its step."""


def rivals(job: Job, automatic: str) -> list[str]:
    """What to compare when the user names nothing. `automatic` is what "auto" picks for the job."""
    own = automatic if job.method.name == "auto" else job.method.name
    if not METHODS.find(own).exact:
        # Outer momentum is for losses, so "auto" picks FedAvg for a game.
        by_choice = {"fedavg": ["fedavg codec=none"], "fleet": _FOR_FLEETS}
        others = by_choice.get(automatic, _FOR_TRAINING)
    elif automatic == "direct":
        others = [f"lbfgs {_UNTUNED}=auto", *_FOR_LOSSES[1:]]
    else:
        others = _FOR_LOSSES if automatic == "lbfgs" else _FOR_GAMES
    return [job.method.name, *others]


def cross(
    job: Job, sites: list[str], methods: Sequence[str], codecs: Sequence[str], steps: Sequence[str]
) -> list[Variant]:
    """Each method with each codec and step. A slip in any one of them is refused at once."""
    codecs, steps = _split_commas(codecs), _split_commas(steps)
    for codec in codecs:
        form = CODECS.find(codec.partition(":")[0]).forms[0]
        make_codec(codec.lower(), Space(((64, 64),)), form)
    codec_keys = [_both_ways(codec) for codec in codecs] or [[]]
    step_keys = [[f"method.step_size={step}"] for step in steps] or [[]]
    variants: dict[str, Variant] = {}
    for text in _split_commas(methods) or [job.method.name]:
        name, own_keys, extras = _parse(text)
        base = _with_method(job, name)
        check_job(Job.load(base, [*(_both_ways("none") if codecs else []), *own_keys]), sites)
        for codec_key, step_key in product(codec_keys, step_keys):
            varied = Job.load(base, [*codec_key, *step_key, *own_keys])
            variants.setdefault(varied.model_dump_json(), Variant(varied, extras))
    return list(variants.values())


def _parse(text: str) -> tuple[str, list[str], str]:
    """The name, the assignments and the extras of "pp-masha1 codec=int8 sites.fraction=0.5"."""
    try:
        name, *words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"Cannot read the method '{text}': {error}.") from None
    assignments, extras = [], []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise InputError(
                f"In the method '{text}', '{word}' should be KEY=VALUE. Give each method by itself."
            )
        path = plain(key if "." in key else f"method.{key}")
        if path == "sites.names":
            raise InputError("Every method gets the same sites. Put sites.names in the job.")
        if path == "method.codec":
            assignments += _both_ways(value)
        else:
            assignments.append(word if "." in key else f"method.{word}")
        if path not in _HAVE_COLUMNS:
            extras.append(word)
    return name, assignments, " ".join(extras)


def _with_method(job: Job, name: str) -> Job:
    """The job with another method, which keeps the keys that it has too."""
    name = Job.load(job, [f"method.name={name}"]).method.name
    if name == job.method.name:
        return job
    cls, values = None if name == "auto" else METHODS.find(name), job.as_given()
    known = (cls.Settings if cls else MethodSettings).model_fields
    kept = {key: value for key, value in values.get("method", {}).items() if key in known}
    if cls and not cls.exact:
        values.get("stop", {}).pop("tolerance", None)
    return Job.load(values | {"method": kept | {"name": name}})


def _both_ways(codec: str) -> list[str]:
    return [f"method.codec_up={codec}", f"method.codec_down={codec}"]


def _split_commas(texts: Iterable[str]) -> list[str]:
    """A list may have commas, but the commas in a method's keys are their own."""
    parts = (part for text in texts for part in ([text] if "=" in text else text.split(",")))
    return [part.strip() for part in parts if part.strip()]
