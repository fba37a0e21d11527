"""The package works from a wheel and from a git URL, with no checkout in reach."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.running import daily_load, write_trace

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return str(next(folder.glob("*.whl")))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    home, work = tmp_path / "venv", tmp_path / "work"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    install = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps"]
    subprocess.run([*install, source(tmp_path)], check=True)
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored,
    # and with them the editable checkout.
    packages = next(home.glob("lib/python*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    work.mkdir()
    write_trace(work / "load.csv", daily_load())
    job = ["run", "load.csv", "--column", "value", "--switching-cost", "10", "--trials", "12"]
    env = {
        key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "TUNER_MIRROR")
    }
    done = subprocess.run(
        [home / "bin/tuner", *job, "--json"], cwd=work, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["complete"] == 12
    assert Path(result["report"]).exists()
    assert result["mlflow"]
