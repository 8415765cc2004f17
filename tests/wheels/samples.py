"""Wheels for torches that are not on this machine. Their modules are real, and say which torch they are for."""

import json
import re
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from wheel.wheelfile import WheelFile

from hipext._wheels.guard_file import guard_source
from hipext._wheels.labels import Label
from hipext._wheels.manifest import read_manifest
from tests.support import REPOSITORY, run, stub_torch

RELEASED = REPOSITORY / "tests/wheels/released"
MACHINE = sysconfig.get_platform().partition("-")[2]
TAGS = f"cp310-abi3-manylinux_2_28_{MACHINE}"
_BLANK = "@" * 64
_MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sample", NULL, -1};
PyMODINIT_FUNC PyInit_%s(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "built_for", "%s");
  return module;
}
"""


@cache
def _compiled(name, flags):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.c").write_text(_MODULE % (name, _BLANK))
        run("cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "m.c", *flags, "-o", "m.so", cwd=folder)
        return Path(folder, "m.so").read_bytes()


def module(name, built_for, *flags):
    return _compiled(name, flags).replace(_BLANK.encode(), built_for.encode().ljust(len(_BLANK), b"\0"))


def torch_fields(version):
    """What `torch.version` holds in that build of torch."""
    label = Label.parse(version.partition("+")[2])
    toolkit = "{}.{}".format(*label.toolkit)
    hip = {"10.0": "7.15"}.get(toolkit, toolkit) + ".1"
    return {"cuda": toolkit if label.backend == "cuda" else None, "hip": hip if label.backend == "rocm" else None}


def importable_torch(folder, version):
    """All that the guard needs of a torch."""
    torch = stub_torch(folder, version, git_version="", **torch_fields(version))
    (torch / "__init__.py").write_text("from . import version\ncompiled_with_cxx11_abi = lambda: True\n")
    return torch


def sample_wheel(folder, torch, *, stable=None, extensions=("ops._C",), files=None, tags=TAGS, **changes):
    """`ops`, as built beside that version of torch. `changes` go into its manifest, but for `version` and `headers`."""
    label = torch.partition("+")[2] + ("" if stable else ".torch" + re.match(r"\d+\.\d+", torch)[0])
    stem = f"ops-{changes.pop('version', '1.0')}+{label}"
    headers = changes.pop("headers", "")
    plain = {"archs": [], "untested": [], "dropped": [], "stable_abi": stable, "abi3": "3.10"}
    records = [{"name": name, "file": name.replace(".", "/") + ".abi3.so", **plain} for name in extensions]
    document = {
        "format": 1,
        "hipext": "0.1.0",
        "backend": Label.parse(label).backend,
        "label": label,
        "torch": {"version": torch, "git_version": "", **torch_fields(torch)},
        "toolkit": None,
        "abi": {"cxx11": True},
        "debug": False,
        "inputs": "0" * 64,
        "extensions": records,
        "skipped": [],
        **changes,
    }
    members = {
        "ops/__init__.py": "",
        "ops/_hipext.py": guard_source(read_manifest(json.dumps(document).encode()), "ops"),
        **{record["file"]: module(record["name"].rpartition(".")[2], torch) for record in records},
        **(files or {}),
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: ops\nVersion: {stem[4:]}\n{headers}",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n",
        f"{stem}.dist-info/hipext.json": json.dumps(document),
    }
    path = Path(tempfile.mkdtemp(dir=folder), f"{stem}-{tags}.whl")
    with WheelFile(path, "w") as wheel:
        for name, content in members.items():
            if content is not None:
                wheel.writestr(name.replace("DIST", stem), content)
    return path


def run_beside(torch, site, code, *, fails=False, **variables):
    """Runs the code with an installed wheel, and with that version of torch or none."""
    folders = [site, importable_torch(site.parent / torch, torch).parent] if torch else [site]
    path = ":".join(map(str, folders))
    result = run(sys.executable, "-S", "-c", code, fails=fails, cwd=site, PYTHONPATH=path, **variables)
    return result.stderr if fails else result.stdout.strip()
