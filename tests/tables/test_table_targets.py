"""Which of a target's labels is the event, and when its labels must be declared."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import tersefed
from one_column import COUNT, Y
from table_helpers import analyse, assert_fit, table, write_sites


@pytest.mark.parametrize(
    ("event", "other"),
    [
        ("case", "control"),
        ("Died", "Survived"),
        ("event", "no event"),
        ("ja", "nein"),
        ("yes", "no"),
    ],
)
def test_the_positive_class_is_the_event(tmp_path, event, other):
    rows = table(x=[1, 1, 1, 0, 0, 0] * 8, y=[event, event, other, event, other, other] * 8)
    result = analyse(write_sites(tmp_path, [rows]), "logistic")
    assert result.coefficients()["x"] == pytest.approx(np.log(4))
    assert f"The positive class is '{event}'." in result.notes


def test_labels_that_differ_only_in_case_must_be_declared(tmp_path):
    files = write_sites(tmp_path, [table(x=Y[0], y=np.resize(["AA", "Aa", "aa"], COUNT))])
    with pytest.raises(tersefed.InputError, match="differ only in letter case"):
        analyse(files, "logistic")
    result = analyse(files, "logistic", columns={"y": {"levels": ["aa", "Aa", "AA"]}})
    assert list(result.coefficients()["x"]) == ["Aa", "AA"]


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["нет", "да"], {}),
        (["hayır", "evet"], {}),
        (["-", "+"], {}),
        (["unexposed", "exposed"], {}),
        (["vivo", "muerto"], {}),
        (["b", "a"], {"reference": {"y": "b"}}),
    ],
)
def test_the_event_is_modelled(labels, keys):
    events = Y[0] + Y[1] > 0
    result = analyse([pd.DataFrame({"x": Y[0], "y": np.take(labels, events)})], "logistic", **keys)
    theirs = sm.Logit(events * 1, sm.add_constant(Y[0])).fit(disp=0)
    assert_fit(result, theirs, ["x"], rel=1e-6)
