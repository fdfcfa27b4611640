"""Tables for the solver's benchmarks. Each gives its file, and its job's keys beside the kind."""

import gzip
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_digits
from sklearn.feature_extraction.text import CountVectorizer

ADULT = "age work weight school years marriage job family race sex gain loss hours country income"


@dataclass
class Places:
    data: Path
    images: Path
    scratch: Path

    def write(self, frame):
        frame.to_csv(path := self.scratch / "table.csv", index=False)
        return path, {"target": "target"}


def libsvm(name, places):
    return places.data / "libsvm" / name, {}


def adult(target, places):
    return places.data / "adult/adult.data", {"target": target, "header": ADULT.split()}


def bundled(load, places):
    return places.write(load(as_frame=True).frame)


def fashion(classes, rows, places):
    """Fashion-MNIST's first images of these classes, with a column for each pixel."""

    def read(name, header):
        content = gzip.decompress((places.images / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    frame = pandas.DataFrame(read("images-idx3", 16).reshape(-1, 784)).add_prefix("pixel")
    frame["target"] = read("labels-idx1", 8)
    return places.write(frame[frame.target.isin(classes)].head(rows))


def sentiment(places):
    """SST-2's phrases as counts of their words."""
    phrases = pandas.read_csv(places.data / "sst2/train.tsv", sep="\t", quoting=3)
    path = places.scratch / "sentiment.libsvm"
    counts = CountVectorizer().fit_transform(phrases.text_a)
    dump_svmlight_file(counts.sorted_indices(), phrases.label, str(path), zero_based=False)
    return path, {}


def vowels(places):
    """Whether a letter of Shakespeare is a vowel, from the 8 characters before it."""
    codes = np.frombuffer((places.data / "shakespeare/input.txt").read_bytes()[:50_000], np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(codes, 9)
    frame = pandas.DataFrame(windows[:, :-1]).add_prefix("back").map("c{}".format)
    frame["target"] = np.isin(windows[:, -1], list(b"aeiou")).astype(int)
    return places.write(frame)


def genes(places):
    """Made up: 4,000 people with 1,000 linked variants, of which 30 raise a risk."""
    rng = np.random.default_rng(0)
    liability = rng.normal(size=(2, 4000, 1000))
    for column in range(1, 1000):
        liability[..., column] = 0.8 * liability[..., column - 1] + 0.6 * liability[..., column]
    doses = (liability > rng.uniform(0, 1.6, 1000)).sum(axis=0)
    score = doses[:, rng.choice(1000, 30)] @ rng.normal(0, 0.4, 30)
    frame = pandas.DataFrame(doses).add_prefix("variant")
    frame["target"] = (rng.logistic(size=4000) < score - score.mean()).astype(int)
    return places.write(frame)


SMALL = {
    "a9a": partial(libsvm, "a9a"),
    "adult": partial(adult, "income"),
    "cancer": partial(bundled, load_breast_cancer),
}
WIDE = {
    "w8a": partial(libsvm, "w8a"),
    "digits": partial(bundled, load_digits),
    "sentiment": sentiment,
    "family": partial(adult, "family"),
}
HELD_OUT = {
    "vowels": vowels,
    "genes": genes,
    "shoes": partial(fashion, [7, 9], 12_000),
    "clothes": partial(fashion, range(10), 3000),
    "race": partial(adult, "race"),
}
"""Wide tables that none of the solver's constants was chosen on."""
PROBLEMS = SMALL | WIDE | HELD_OUT | {"news20": partial(libsvm, "news20.bz2")}
