"""What the manual says can be typed, can be."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bowls
import shell
import tersefed
from tersefed import cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def links(page):
    """The file and the heading, if any, that each link within the repository names."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_commands_run(tmp_path):
    """All but the install, which tests/install covers."""
    [script] = [block for block in blocks("README.md", "sh") if "pip install ." in block]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = ["sh", "-ec", script.replace("pip install .", "")]
    printed = subprocess.check_output(
        shell, cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
    )
    assert "prediction,p_no,p_yes" in printed


@pytest.mark.parametrize(
    "code", blocks("docs/reference/python.md", "python"), ids=["simulate", "daemons"]
)
@pytest.mark.slow
def test_the_python_page_runs(folder, code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "converged" in done.stdout, done.stderr


@pytest.mark.slow
def test_the_local_step_method_of_the_manual_reaches_the_minimum(tmp_path):
    [code] = blocks("docs/researcher/local-steps.md", "python")
    (tmp_path / "adagrad.py").write_text(code)
    (tmp_path / "job.toml").write_text(
        '[task]\nkind = "custom"\n[method]\nname = "adagrad"\npull = 0.1'
    )
    task = ["--task", f"{bowls.__file__}:Bowl", "--sites", 3, "--plugin", "adagrad.py"]
    masks = ["--set", "privacy.secure_aggregation=true"]
    shell.tersefed("run", "job.toml", *task, *masks, "--out", "result", cwd=tmp_path)
    found = tersefed.Result.load(tmp_path / "result").tensors["x"]
    assert found == pytest.approx(bowls.solution(range(3)), abs=0.05)


@pytest.mark.parametrize(
    "page", ["researcher/games", "researcher/masking", "contributor/architecture"]
)
def test_a_script_prints_what_its_page_says(page, capsys):
    path = f"docs/{page}.md"
    exec(blocks(path, "python")[-1], {"__name__": "manual"})
    assert capsys.readouterr().out.split() == blocks(path, "text")[0].split()


def test_every_public_name_exists():
    assert [getattr(tersefed, name).__name__ for name in tersefed.__all__] == tersefed.__all__


def test_every_public_name_and_every_command_is_in_the_reference():
    python, commands = (
        (ROOT / f"docs/reference/{p}.md").read_text() for p in ("python", "commands")
    )
    assert [name for name in dir(tersefed) if not re.search(rf"\b{name}\b", python)] == []
    names = [name for panel in cli.COMMANDS.values() for name in panel]
    assert [name for name in names if f"| `{name} " not in commands] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(target for target, _ in links(index))}
    assert [page for page in (ROOT / "docs").rglob("*.md") if page not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_options_exist(page):
    text, commands = page.read_text(), cli.build().commands
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), (target, anchor)
    for name, rest in re.findall(r"^\s*tersefed ([a-z]+)\b(.*)", text.replace("\\\n", " "), re.M):
        if "--" in rest:
            known = {option for each in commands[name].params for option in each.opts}
            assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= known | {"--help"}, rest
