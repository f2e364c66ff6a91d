import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

CALLER = """
from constants import STEP
from rankloom._jit import kernel
from callee import base

@kernel
def total():
    return base() + STEP

print(total(), sum(total.stats.cache_hits.values()))
"""
CALLEE = "from rankloom._jit import kernel\n\n@kernel\ndef base():\n    return {}\n"


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    def run(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", "import caller"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run(caller=CALLER, callee=CALLEE.format(10), constants="STEP = 1") == ["11", "0"]
    assert run() == ["11", "1"]
    assert run(callee=CALLEE.format(20)) == ["21", "0"]
    assert run(constants="STEP = 2") == ["22", "0"]
