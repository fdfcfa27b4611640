"""Writes the made-up clinics of docs/analyst/tutorial.md into the current folder.

Patients are followed for up to a year after they go home. The true hazard of readmission rises 1.5
times for each 10 years of age, 1.3 times for each mmol/l of glucose and 2 times for a smoker. The
clinics differ in their base rates and in their habits.
"""

import csv
from math import ceil
from pathlib import Path

import numpy as np

COLUMNS = ["patient_id", "admitted", "age", "sex", "glucose", "smoker", "days", "readmitted"]
random = np.random.default_rng(1)


def patients(count, base):
    for number in range(count):
        age, glucose = random.integers(30, 90), round(random.normal(6.5, 1.1), 1)
        sex, smokes = random.choice(["f", "m"]), random.random() < 0.3
        hazard = base * 1.5 ** ((age - 60) / 10) * 1.3 ** (glucose - 6.5) * 2.0**smokes
        days = ceil(365 * random.exponential(1 / hazard))
        admitted = np.datetime64("2025-01-01") + number * 365 // count
        smoker, readmitted = ("yes" if fact else "no" for fact in (smokes, days <= 365))
        yield [f"P{number:04}", admitted, age, sex, glucose, smoker, min(days, 365), readmitted]


def save(name, rows, separator=","):
    with Path(name).open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)


save("north.csv", [COLUMNS, *patients(900, 0.2)])

# A spreadsheet's export: a title, capitals, semicolons and decimal commas.
rows = [[str(cell).upper().replace(".", ",") for cell in row] for row in patients(700, 0.25)]
save("south.csv", [["Readmissions 2025"], [], [name.title() for name in COLUMNS], *rows], ";")

# The sickest patients, and no laboratory: glucose is written as 0.
save("island.csv", [COLUMNS, *([*row[:4], 0, *row[5:]] for row in patients(400, 0.6))])

save("new.csv", [COLUMNS[2:7], [45, "f", 5.4, "no", 365], [81, "m", 9.0, "yes", 365]])
