"""Real compilers for the tests and benchmarks, set up in a cache folder without root. `python -m tests.rig`."""

import hashlib
import os
import shutil
import subprocess
import sysconfig
import unittest
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

# Fixed at import, since the tests change the environment.
CACHE = Path(os.environ.get("HIPEXT_TEST_CACHE") or user_cache_path("hipext-tests")).absolute()
_ENVIRONMENT = {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}


class UnavailableError(Exception):
    """This machine cannot have that part of the rig."""


class MovedOnError(unittest.SkipTest):
    """The source of that part is one that changes, and no longer has it. Its tests skip, in CI too."""


def run(*command, **options):
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=_ENVIRONMENT, **options)
    except OSError as error:
        raise UnavailableError(str(error)) from None
    if result.returncode:
        without_options = " ".join(word for word in map(str, command) if not word.startswith("-"))
        raise UnavailableError(f"`{without_options[:200]}` failed: {result.stderr.strip()[-600:]}")
    return result.stdout


def prepared(name, recipe, make, *key):
    """The folder that `make` fills, made again when the file `recipe` or the key changes."""
    if name == _ENVIRONMENT.get("HIPEXT_TEST_WITHOUT"):  # Rehearses a day on which that part's source is gone.
        raise UnavailableError(f"HIPEXT_TEST_WITHOUT={name} is set")
    digest = hashlib.sha256(Path(recipe).read_bytes() + repr(key).encode()).hexdigest()[:10]
    folder = CACHE / f"{name}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / ".complete").touch()
    return folder
