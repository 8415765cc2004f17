"""The main job: one project, built for every backend, installed and run."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.rig import cuda, rocm
from tests.support import REPOSITORY, need, run, torch_path


def bundled_targets(binary, folder):
    """By clang's own tool, which reads the section's first bundle."""
    tools = Path(os.environ.get("ROCM_HOME") or rocm.toolkit()) / "llvm/bin"
    run(tools / "llvm-objcopy", "--dump-section", f".hip_fatbin={folder / 'bundle'}", binary, folder / "copy")
    listing = run(tools / "clang-offload-bundler", "--list", "--type=o", f"--input={folder / 'bundle'}").stdout
    return set(re.findall(r"--(gfx\S+)", listing))


def fatbin_targets(binary):
    listing = run(need(cuda.cuobjdump), "--list-elf", "--list-ptx", binary).stdout
    found = re.findall(r"sm_(\d+)(\d[af]?)\.(cubin|ptx)", listing)
    with_ptx = {f"{major}.{minor}" for major, minor, kind in found if kind == "ptx"}
    names = {f"{major}.{minor}" for major, minor, _ in found}
    return {f"{name}+PTX" if name in with_ptx else name for name in names}


@pytest.mark.any_rocm
@pytest.mark.wide("cpu")
def test_the_example(project, backend, cli, tmp_path):
    archs = {"cuda": ["7.5", "12.0+PTX"], "rocm": ["gfx942", "gfx1151"], "cpu": []}[backend.name]
    wheel = project.copy_of(REPOSITORY / "example_pkg").build("--archs", " ".join(archs))
    assert wheel.path.name.startswith(f"hipext_example-1.0.0+{backend.label}-cp310-abi3-linux_")
    assert f"\nVersion: 1.0.0+{backend.label}\n".encode() in wheel.read(f"-1.0.0+{backend.label}.dist-info/METADATA")
    assert b"Tag: cp310-abi3-linux_" in wheel.read("/WHEEL")

    manifest = wheel.manifest
    assert (manifest["format"], manifest["backend"], manifest["abi"]) == (1, backend.name, {"cxx11": True})
    built = {"swiglu._C": archs} | ({"swiglu._fast": ["12.0+PTX"]} if backend.name == "cuda" else {})
    assert {one["name"]: one["archs"] for one in manifest["extensions"]} == built
    assert [one["name"] for one in manifest["skipped"]] == ([] if backend.name == "cuda" else ["swiglu._fast"])

    site = wheel.install()
    binary = site / "swiglu/_C.abi3.so"
    dynamic = run("readelf", "--dynamic", binary).stdout
    assert not re.search("RPATH|RUNPATH|torch_python", dynamic)
    if backend.name != "cpu":
        assert (fatbin_targets(binary) if backend.name == "cuda" else bundled_targets(binary, tmp_path)) == set(archs)
    [report] = cli("inspect", wheel.path)["wheels"]
    assert report["binaries"][0]["targets"].get(backend.name, []) == archs
    assert report["name_problems"] == report["load_problems"] == []

    environ = {"PYTHONPATH": torch_path(site), "cwd": tmp_path}
    assert "up's gradient matches the reference" in run(sys.executable, "-m", "swiglu", **environ).stdout
    if os.environ.get("HIPEXT_BACKEND") == "cpu":
        run(sys.executable, "-m", "pytest", "-q", project.root / "tests", **environ)
