"""Writes the made-up clinics of docs/analyst/tutorial.md into the current folder.

The patients are made up as those of `tersefed demo` are. The clinics differ in their base rates of
readmission and in their habits.
"""

import numpy as np

from tersefed.demo import COLUMNS, patients, save

random = np.random.default_rng(1)

save("north.csv", [COLUMNS, *patients(random, 900, 0.2)])

# A spreadsheet's export: a title, capitals, semicolons and decimal commas.
south = patients(random, 700, 0.25)
rows = [[str(cell).upper().replace(".", ",") for cell in row] for row in south]
save("south.csv", [["Readmissions 2025"], [], [name.title() for name in COLUMNS], *rows], ";")

# The sickest patients, and no laboratory: glucose is written as 0.
save("island.csv", [COLUMNS, *([*row[:4], 0, *row[5:]] for row in patients(random, 400, 0.6))])

save("new.csv", [COLUMNS[2:7], [45, "f", 5.4, "no", 365], [81, "m", 9.0, "yes", 365]])
