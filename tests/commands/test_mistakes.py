"""Each mistake gets one clear message, exit code 2, and no harm done."""

import sys
from pathlib import Path

import pytest

from tersefed import cli
from tersefed.sites import name_files
from tersefed_core.job import Job

DATA = "--data east.csv --data north.csv"


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """In this process, which is quicker. An exception other than an exit fails the test."""
    monkeypatch.setattr(cli.signal, "signal", lambda *arguments: None)
    monkeypatch.setattr("tersefed.commands.daemons.start_daemon", lambda *given, **named: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["tersefed", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr()

    return run


MISTAKES = {
    "job.toml --data east.csv --data west.csv": "There is no file west.csv",
    f"jbo.toml {DATA}": "Cannot read the job file jbo.toml",
    f"east.csv {DATA}": "east.csv is not valid TOML",
    "job.toml": "Give --data FILE",
    "job.toml --data east.csv --data ./east.csv": "east.csv is given 2 times",
    f"job.toml {DATA} --set task.target=illl": "'illl'",
    f"job.toml {DATA} --set task.taget=ill": "Did you mean 'target'?",
    f"job.toml {DATA} --set task.kind=logistc": "Did you mean 'logistic'?",
    f"job.toml {DATA} --set method.name=lbgfs": "Did you mean 'lbfgs'?",
    f"job.toml {DATA} --set method.codec=none": "Did you mean 'codec_up'?",
    f"job.toml {DATA} --set method.codec_up=rotat:4": "Did you mean 'rotate'?",
    f"job.toml {DATA} --set method.name=masha1 --set method.codec_up=topk:0.3": "unbiased",
    f"job.toml {DATA} --set sites.fraction=50": "sites.fraction = 50",
    f"job.toml {DATA} --set sites.quorum=3": "only 2 sites",
    f'job.toml {DATA} --set sites.names=["est"]': "Did you mean 'east'?",
    f"job.toml {DATA} --set rounds": "section.key=value",
    f"job.toml {DATA} --set task.target=age --set task.positive_above=500": "class",
    f"job.toml {DATA} --sites 3": "split one file",
    f"job.toml {DATA} --task nowhere:task": "No module named 'nowhere'",
    f"job.toml {DATA} --init nowhere": "nowhere holds no readable result",
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.items())
def test_a_mistake_is_named(command, arguments, message):
    code, shown = command(f"simulate {arguments} --out result")
    assert code == 2
    assert shown.err.startswith("error: ")
    assert message in shown.err
    assert shown.err.count("\n") == 1
    assert not Path("result").exists()


OPERATING = {
    "serve --state new --listen 7433": "'7433' is no address",
    "worker --state new --data east.csv": "Give --join",
    "worker --state new --data east.csv --join job.toml": "--join-file",
    "submit job.toml --state hub": "`tersefed invite NAME`",
    "stop 0 --state hub": "There is no run 0",
    f"export {10**30} --state hub --wait --out result": "There is no run 1000",
}


@pytest.mark.parametrize(("line", "message"), OPERATING.items())
def test_an_operators_mistake_is_named(command, hub, line, message):
    code, shown = command(line)
    assert (code, shown.err.count("\n")) == (2, 1)
    assert message in shown.err
    assert not Path("new").exists()


def test_a_submitted_mistake_leaves_the_folder_free_for_the_corrected_job(command, hub):
    hub.worker(0, task=None, data="east.csv")
    code, shown = command("submit job.toml --state hub --set task.target=illl --out result")
    assert code == 2
    assert "Did you mean 'ill'?" in shown.err
    assert command("submit job.toml --state hub --out result")[0] == 0


def test_status_shows_the_head_of_a_long_queue_and_counts_the_rest(command, hub):
    hub.client.invite("away")
    for _ in range(14):
        hub.client.submit("job.toml")
    shown = command("status --state hub")[1].out
    assert "Run 11: Queued behind run 1" in shown
    assert "Run 12" not in shown
    assert "Not shown: 0 ended runs and 3 queued" in shown


def test_a_mistake_at_a_worker_is_named_once(command, folder):
    (folder / "north.csv").write_text((folder / "north.csv").read_text().replace(",ill", ",sick"))
    code, shown = command(f"run job.toml {DATA} --out result")
    assert (code, shown.err.count("\n")) == (2, 1)
    assert "north" in shown.err
    assert "'ill'" in shown.err


def test_a_result_is_replaced_only_when_asked(command):
    assert command(f"simulate job.toml {DATA} --out result")[0] == 0
    first = Path("result/model.safetensors").read_bytes()
    code, shown = command("simulate job.toml --data south.csv --out result")
    assert (code, Path("result/model.safetensors").read_bytes()) == (2, first)
    assert "--overwrite" in shown.err
    assert command("simulate job.toml --data south.csv --out result --overwrite")[0] == 0
    assert Path("result/model.safetensors").read_bytes() != first


def test_options_come_from_the_environment(command, monkeypatch):
    monkeypatch.setenv("TERSEFED_OUT", "elsewhere")
    monkeypatch.setenv("TERSEFED_SPLIT_BY", "ward")
    assert command("simulate job.toml --data east.csv")[0] == 0
    assert '"b": {' in Path("elsewhere/result.json").read_text()


@pytest.mark.parametrize("name", [name for panel in cli.COMMANDS.values() for name in panel])
def test_every_commands_help_has_an_example(command, name):
    code, shown = command(f"{name} --help")
    assert code == 0
    assert f"Example: tersefed {name}" in shown.out


def test_a_job_as_people_type_it_is_the_same_job(folder):
    typed = '\ufeff[Task]\r\nKind = "Logistic"\r\nTarget = "ill"\r\n[METHOD]\r\nName = "PP_MASHA1"'
    (folder / "job.toml").write_text(typed + '\r\nstep-size = "Auto"\r\n', newline="")
    clean = {"task": {"kind": "logistic", "target": "ill"}, "method": {"name": "pp-masha1"}}
    assert Job.load("job.toml").as_dict() == Job.load(clean).as_dict()


def test_sites_with_equal_stems_get_names_that_tell_them_apart(folder):
    files = ["a/x.csv", "b/x.csv", "adult.data", "adult.test", "big.csv.gz"]
    for file in map(Path, files):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    assert list(name_files(files)) == ["a/x", "b/x", "adult.data", "adult.test", "big"]
