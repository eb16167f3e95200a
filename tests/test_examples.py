import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.usefixtures("light_processes")
@pytest.mark.parametrize("name", ["digits", "eofs", "pagerank", "search"])
def test_an_example_outlives_its_fault(name):
    command = [sys.executable, "-W", "error::UserWarning:__main__", EXAMPLES / f"{name}.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as example:
        try:
            printed, _ = example.communicate(timeout=150)
        finally:
            with suppress(ProcessLookupError):  # after a hang, its workers are still there
                os.killpg(example.pid, signal.SIGKILL)
    assert example.returncode == 0
    assert "One worker is" in printed
    assert "The result agrees" in printed
