import numpy as np
import pytest

from tersefed import cli


@pytest.fixture
def site(hub, capsys):
    """Runs `tersefed site ...` for s<index> in this process, and returns what it printed."""

    def run(index, *arguments):
        capsys.readouterr()
        words = ["site", *map(str, arguments), "--state", str(hub.folder / f"s{index}")]
        cli.build("site")(words, standalone_mode=False)
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.fixture
def clinic(tmp_path):
    """Writes a table of 60 + 10 × index rows. That of s1 has gaps and a title."""

    def write(index):
        random, path = np.random.default_rng(index), tmp_path / f"clinic{index}.csv"
        lines = ["Our patients"] * (index == 1) + ["age,bmi,ward,postcode,hiv"]
        for row in range(60 + 10 * index):
            age = "" if index == 1 and row < 9 else random.integers(20, 80)
            cells = (
                age,
                random.normal(25, 3),
                "ab"[row % 2],
                random.integers(99),
                random.integers(2),
            )
            lines.append(",".join(map(str, cells)))
        path.write_text("\n".join(lines))
        return path

    return write
