"""The instantsearch.js that the storefront's tests drive. It is not kept in this repository.

    python tests/instantsearch_package.py install FOLDER    needs npm

RANKLOOM_TEST_INSTANTSEARCH names FOLDER.
"""

import os
import subprocess
import sys
from pathlib import Path

VERSION = "4.123.1"
ARCHIVE = f"instantsearch.js-{VERSION}.tgz"


def archive():
    """The package in the folder that RANKLOOM_TEST_INSTANTSEARCH names, or None if it is not there."""
    folder = os.environ.get("RANKLOOM_TEST_INSTANTSEARCH")
    return Path(folder, ARCHIVE).resolve() if folder and Path(folder, ARCHIVE).is_file() else None


def install(folder):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ARCHIVE).is_file():
        subprocess.run(
            ["npm", "pack", "--loglevel=error", f"instantsearch.js@{VERSION}"], cwd=folder, check=True
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", folder]:
            install(Path(folder))
        case _:
            sys.exit(__doc__)
