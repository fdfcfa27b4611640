"""Formulas against R: its terms, its model matrix, and its fits on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest

import tersefed
from table_helpers import agree
from tersefed_core.documents import Document
from tersefed_core.job import parse_task
from tersefed_core.tables.local_data import open_table
from tersefed_core.tables.notation.model import read_formula
from tersefed_core.tasks.task import Site


def as_in_r(names):
    """R puts a level straight after its variable."""
    return [name.replace("=", "").replace(" ", "").replace("`", "").lower() for name in names]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three sites' files, and the pooled one."""
    folder, random, count = tmp_path_factory.mktemp("study"), np.random.default_rng(1), 600
    rows = pd.DataFrame(
        {
            "age": random.integers(18, 90, count),
            "bmi": random.normal(26, 4, count).round(1),
            "crp": random.lognormal(1, 1, count).round(3),
            "sex": random.choice(["f", "m"], count),
            "ward": random.choice(["east", "north", "south"], count),
            "stage": random.integers(1, 5, count),
            "smoker": random.integers(0, 2, count),
            "blood pressure": random.normal(130, 15, count).round(),
        }
    )
    risk = (rows.age - 50) / 30 * (rows.sex == "m") + np.log(rows.crp) / 2 - 0.5
    rows["y"] = np.exp(risk / 3 + random.normal(0, 0.3, count)).round(4)
    rows["died"] = (random.logistic(size=count) < risk).astype(int)
    for name in ("bmi", "crp", "sex", "y"):
        rows[name] = rows[name].mask(random.random(count) < 0.04)
    for name, part in rows.groupby(np.array(list("abc")).repeat(count // 3)):
        part.to_csv(folder / f"{name}.csv", index=False)
    rows.to_csv(folder / "pooled.csv", index=False)
    load = f'read.csv("{folder}/pooled.csv", na.strings = "", check.names = FALSE)'
    return [folder / f"{name}.csv" for name in "abc"], load


def matrix_of(files, heard=None, **keys):
    """The sites' features in the data's own units, by name."""
    spec = parse_task({"kind": "linear"} | keys)
    opened = {f.stem: open_table(spec, Site(f.stem, f), lambda *made: made[2]) for f in files}
    agreement = agree(spec, opened, heard=heard)
    terms, design = Document(json.loads(json.dumps(agreement.terms.fields))), agreement.design
    features = np.vstack([own.build(terms)["train"].dense()[:, :-1] for own in opened.values()])
    centres, factors = design.standardisation
    return design.names[:-1], features / factors + centres


@pytest.mark.parametrize(
    "right",
    [
        "a * b * c - a:b:c",
        "(a + b + c + d)^2",
        "(a + b + c + d)^3 - b",
        "a / b / c",
        "(a + b) / (c + d)",
        "a + b %in% a + c:d * b",
        "b:a + a + a:b + c",
        "a + b - a + c * a",
        "-a + b + (c - b)",
        "(a + b):(c + d) + 1",
        ". - b + log(b)",
        ".^2",
        ". * c",
        "I(-a^2 + 2 * b/c) + I(!a > 1 & b %in% c(1, 2) | c <= -3)",
    ],
)
def test_the_terms_are_those_of_r(r, right):
    theirs = r(f"""d <- data.frame(y = 1, a = 1, b = 1, c = 1, d = 1)
        as.list(attr(terms(y ~ {right}, data = d), "term.labels"))""")
    assert [":".join(term) for term in read_formula(right).terms(list("abcd"))] == theirs


@pytest.mark.parametrize(
    "right",
    [
        "age * sex + log(crp) + ns(bmi, 4) + `blood pressure`",
        "ward * sex * smoker + age:bmi",
        "ward:age + sex/bmi + factor(stage) %in% sex",
        "ward + ward:sex + poly(age, 3):sex",
        "poly(age, 2, raw = TRUE) * ward + scale(bmi)",
        "scale(crp, FALSE) + scale(stage, scale = F)",
        "poly(age, 6) + poly(stage, 1) + ns(bmi, 1) + ns(log(crp), df = 2) * sex",
        "ns(age, knots = c(60, 40)) + ns(bmi, 3, Boundary.knots = c(20, 32)) + splines::ns(crp, 7)",
        'relevel(factor(ward), ref = "south") * I(age > 65) + as.factor(stage)',
        'factor(stage, levels = 4:1, labels = c("d", "c", "b", "a")) + factor(age >= 40)',
        "cut(age, c(18, 40.5, 65, 1000), include.lowest = TRUE) * sex",
        "cut(age, seq(10, 90, by = 20), right = FALSE) + cut(bmi, c(-Inf, 25, Inf), c('a', 'b'))",
        "log2(age) + log10(crp) + log1p(stage) + exp(-bmi/10) + sqrt(crp) + abs(bmi - 25)",
        "pmin(age, 70) + pmax(bmi, 24, age/3) + log(age, 3) + I(-2^-stage + age/2 * -bmi)",
        "ifelse(is.na(crp), 0, crp) + is.na(crp) + ifelse(age > 40, log(age - 40), 0)",
        'I(sex == "m" | bmi > 28) + I(!ward %in% c("east", "north") & stage != 2)',
        'ifelse(smoker == 1, ward, "none") + as.numeric(stage %in% 2:3) + I(sex %in% "m")',
        ". - died - crp + crp:sex",
    ],
)
def test_the_matrix_is_that_of_r(r, study, right):
    files, load = study
    theirs = r(f"""library(splines); x <- suppressWarnings(model.matrix(y ~ {right}, {load}))
        list(names = as.list(colnames(x)[-1]), x = unname(x[, -1, drop = FALSE]))""")
    names, matrix = matrix_of(files, formula=f"y ~ {right}")
    expected = [name.replace("splines::", "").replace(" Inf", "Inf") for name in theirs["names"]]
    assert as_in_r(names) == as_in_r(expected)
    assert matrix == pytest.approx(np.array(theirs["x"]), rel=1e-9, abs=1e-10)


@pytest.mark.parametrize(
    ("kind", "formula", "where"),
    [
        ("logistic", "died ~ age * sex + log(crp) + ns(bmi, 4)", "age >= 25"),
        ("linear", "log(y) ~ ward:sex + poly(age, 2) + offset(bmi/100)", None),
        ("logistic", "I(y > 1) ~ factor(stage) * scale(age)", 'ward != "east" | crp < 2'),
        ("poisson", "stage ~ sex + cut(age, c(0, 40, 65, 99)) + offset(log(crp))", None),
    ],
)
def test_estimates_errors_and_predictions_are_those_of_glm(r, study, kind, formula, where):
    files, load = study
    family = {"linear": "gaussian", "logistic": "binomial"}.get(kind, kind)
    epsilon = 1e-8 if kind == "linear" else 1e-14  # with less, R misses an aliased column
    theirs = r(f"""library(splines); d <- {load}
        new <- na.omit(d)[1:40, ]; new$bmi[1:2] <- c(5, 60)
        m <- glm({formula}, {family}, subset(d, {where or "TRUE"}), epsilon = {epsilon})
        s <- coef(summary(m)); p <- suppressWarnings(predict(m, new, type = "response"))
        list(names = rownames(s), b = s[, 1], se = s[, 2], rows = nobs(m), new = new, p = p)""")
    task = {"kind": kind, "formula": formula} | ({"where": where} if where else {})
    result = tersefed.simulate({"task": task}, files)
    ours = result.coefficient_table()
    assert result.status == "converged"
    assert as_in_r(ours["term"]) == as_in_r(theirs["names"])
    assert ours["coefficient"] == pytest.approx(theirs["b"], rel=1e-6)
    assert ours["standard_error"] == pytest.approx(theirs["se"], rel=1e-6)
    assert f"Rows: {theirs['rows']} used" in result.notes[0]
    new = pd.DataFrame(theirs["new"]).drop(columns=["y", "died"])
    predicted = result.predict(new)
    column = "p_1" if kind == "logistic" else "prediction"
    assert np.array(predicted[column], float) == pytest.approx(theirs["p"], rel=1e-6)


def test_a_formula_adds_few_queries(study):
    counts = []
    for formula in (
        "age + sex + bmi",
        "age * sex + I(bmi > 30)",
        "poly(age, 3) + ns(bmi, 4) * sex",
    ):
        matrix_of(study[0], heard := [], formula=formula, target="y")
        counts.append(len(heard))
    assert counts[1] == counts[0]
    assert counts[2] <= counts[0] + 3
