"""The manual's code runs, page by page, and its links lead somewhere."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import dask_coded as dc

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def code_of(name):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text(), re.S | re.M))


@pytest.mark.usefixtures("light_processes")
@pytest.mark.parametrize("name", [name for name in PAGES if code_of(name)])
def test_the_code_runs(name, tmp_path, monkeypatch):
    """As in a notebook: the code has no file, so worker processes do not run it again."""
    monkeypatch.delenv("DASK_CODED__PROFILE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DASK_CODED__SILENCE", "60s")  # imports are slow on a busy machine
    command = [sys.executable, "-c", code_of(name)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "CodedWarning" not in done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[name].read_text())
    assert [each for each in targets if not (PAGES[name].parent / each).exists()] == []


def test_every_public_name_and_setting_is_documented():
    settings = yaml.safe_load((ROOT / "dask_coded" / "coded.yaml").read_text())["coded"]
    assert [name for name in dc.__all__ if not inspect.getdoc(getattr(dc, name))] == []
    assert [
        key for key in settings if f"`coded.{key}`" not in PAGES["reference.md"].read_text()
    ] == []
