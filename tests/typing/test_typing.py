import subprocess
import sys

import pytest

from tests.support.docs import ROOT


@pytest.mark.parametrize("checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]])
def test_public_names_keep_their_types(checker):
    command = [sys.executable, "-m", *checker, "tests/typing/usage.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
