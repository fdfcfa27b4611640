"""The few words whose meaning matters to a schema, in the languages that studies most often use."""

import re

from tersefed_core.tables.read.spellings import likeness
from tersefed_core.tables.spelling import fold

_EVENTS = {
    "yes": "y yes true ja oui si sim da да tak evet",
    "case": "case cases cas caso fall",
    "dead": "dead died death deceased expired mortality muerto morto mort decede tot verstorben",
    "positive": "+ pos positive positiv positivo positif",
    "ill": "ill sick disease diseased",
    **{word: word for word in ("event", "present", "cancer", "abnormal", "malignant", "fraud")},
    **{word: word for word in ("infected", "affected", "relapse", "progression")},
}
_NO_EVENTS = {
    "no": "n no false nein nee nej non nao nie net нет hayir",
    "control": "control controls ctrl controle kontrolle temoin",
    "alive": "alive living survived survivor survival vivo vivant lebend",
    "negative": "- neg negative negativ negativo negatif",
    "well": "healthy well",
    **{word: word for word in ("absent", "none", "censored", "normal", "benign", "remission")},
}
_SEXES = {
    "male": "m male man men h homme hombre masculin masculino mannlich boy",
    "female": "f female woman women w v k femme mujer feminin femenino weiblich girl",
}
_MEANINGS = {
    word: meaning
    for meaning, words in (_EVENTS | _NO_EVENTS | _SEXES).items()
    for word in words.split()
}
_NEGATION = re.compile(r"(no|not|non|without|never)[-_ ].+")


def is_the_event(label: str, other: str) -> bool:
    """Whether `label`, rather than `other`, says that something happened."""
    negated = likeness(other) in (prefix + likeness(label) for prefix in ("un", "non", "not"))
    return negated or _eventfulness(label) > _eventfulness(other)


def are_synonyms(one: str, other: str) -> bool:
    """Whether they have one meaning here, or one is the other cut short."""
    short, long = sorted(map(likeness, (one, other)), key=len)
    cut = long.isalpha() and long.startswith(short) and len(long) > len(short) + 2
    return cut or _MEANINGS.get(short, short) == _MEANINGS.get(long)


def _eventfulness(label: str) -> int:
    """1 for a word that says that something happened, and −1 for one that says that it did not."""
    meaning = _MEANINGS.get(likeness(label))
    return -1 if meaning in _NO_EVENTS or _NEGATION.fullmatch(fold(label)) else meaning in _EVENTS
