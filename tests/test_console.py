"""Notices as a program that imports rankloom receives them."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("setup", "shown"),
    [
        ("", "100% a\\x1b[2J\\nb\n"),
        ("logging.basicConfig()", "WARNING:rankloom:100% a\\x1b[2J\\nb\n"),
        ("logging.getLogger('rankloom').setLevel('ERROR')", ""),
        ("logging.basicConfig(); show_notices(); show_notices()", "Note: 100% a\\x1b[2J\\nb\n"),
    ],
)
def test_a_notice_is_logged_once_and_escaped(setup, shown):
    program = f"import logging\nfrom rankloom._console import *\n{setup}\nnotice('100% a\\x1b[2J\\nb')"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("", shown)
