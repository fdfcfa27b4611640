"""The product as a stranger gets it: built, and installed into a new environment elsewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile
from http.cookiejar import CookieJar
from pathlib import Path

import pytest

from tersefed import descriptors

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def uv(*arguments, cwd=None):
    if UV is None:
        pytest.skip("uv is not installed")
    done = subprocess.run([UV, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, CHECKOUT)
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"tersefed @ git+{CHECKOUT.as_uri()}"}


def installed(folder, *requirements):
    uv("venv", "--python", sys.executable, folder / "environment")
    uv("pip", "install", "--python", folder / "environment", *requirements, cwd=folder)
    return folder / "environment" / "bin" / "tersefed"


def check_demo(command, folder):
    """The demo ends well, and while it runs its dashboard serves the page with its scripts."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [command, "demo"], cwd=folder, stdin=subprocess.DEVNULL, **output
    ) as demo:
        url = next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+", line)))
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
        )
        page = browser.open(url).read().decode()
        scripts = re.findall(r'<script[^>]* src="([^"]+)"', page)
        assert scripts
        for script in scripts:
            assert browser.open(urllib.parse.urljoin(url, script)).read()
        rest = demo.stdout.read()
    assert demo.returncode == 0, rest
    assert rest.count("converged") == 3


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_demo_and_its_dashboard_run(built, source, tmp_path):
    check_demo(installed(tmp_path, built[source]), tmp_path)


def test_a_default_install_is_under_250_mb_and_its_demo_needs_no_network(built, tmp_path):
    command = installed(tmp_path, built["wheel"])
    files = [path for path in command.parents[1].rglob("*") if not path.is_symlink()]
    assert sum(file.stat().st_size for file in files if file.is_file()) < 250e6

    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("It needs Linux with unshare and ip, for a network of loopback alone.")
    offline = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    demo = subprocess.run(
        [*offline, command, "demo", "--out", "clinics"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert "odds ratio" in (tmp_path / "clinics" / "report.html").read_text("utf-8").lower()


def test_the_oldest_declared_versions_work(built, tmp_path):
    oldest = tmp_path / "oldest.txt"
    project = CHECKOUT / "pyproject.toml"
    options = [
        "--resolution",
        "lowest-direct",
        "--only-binary",
        ":all:",
        "--python",
        sys.executable,
    ]
    uv("pip", "compile", *options, project, "--output-file", oldest, cwd=tmp_path)
    assert "protobuf==4." in oldest.read_text()
    assert "grpcio-tools" not in oldest.read_text()
    check_demo(installed(tmp_path, built["wheel"], "--constraints", oldest), tmp_path)


def test_the_wheel_is_pure_python_and_holds_only_the_product(built):
    assert built["wheel"].name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(built["wheel"]) as wheel:
        assert all(name.startswith("tersefed") for name in wheel.namelist())
        sources = {n: wheel.read(n).decode() for n in wheel.namelist() if n.endswith(".py")}
    posix_only = r"os\.(fork|killpg|setsid|getuid|wait\d?)\(|import (fcntl|pwd|resource|termios)\b"
    found = [(n, use[0]) for n, text in sources.items() for use in re.finditer(posix_only, text)]
    assert found == [("tersefed/descriptors.py", "import resource")]  # the next test covers it


def test_windows_needs_no_resource_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        limit = runpy.run_path(descriptors.__file__)["raise_descriptor_limit"]()
    assert limit > 10_000


@pytest.mark.parametrize(
    "platform", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "aarch64-manylinux_2_28"]
)
def test_every_dependency_has_a_wheel_for(platform, tmp_path):
    options = ["--only-binary", ":all:", "--python-platform", platform, "--python-version", "3.11"]
    assert "grpcio==" in uv("pip", "compile", *options, CHECKOUT / "pyproject.toml", cwd=tmp_path)
