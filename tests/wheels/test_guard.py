"""`_hipext.py` in an installed wheel. torch is real; what it says of itself and of the GPU is set by the test."""

import json

import pytest

from hipext._wheels.guard_file import guard_source
from hipext._wheels.manifest import read_manifest
from tests.rig import rocm_torch
from tests.support import need, python

GPU = """
import types
torch.cuda.is_available = lambda: True
torch.cuda.current_device = lambda: 0
torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(major={}, minor={}, gcnArchName="{}")
"""


def test_what_it_tells_the_package(release):
    code = """
        from twins import _hipext as h
        print(h.backend, h.built, h.skipped, h.has_code("_C"), torch.cuda.is_initialized())
    """
    assert release.wheel.python(code) == "cuda {'_C': ['8.0', '9.0'], '_nvidia': ['8.0', '9.0']} {} False False"


def test_what_the_build_recorded_stays_text(release):
    text = '\\1 \\g<0> \'"""\n); raise SystemExit # größe \udce9' * 9
    document = release.wheel.manifest | {"skipped": [{"name": "twins._odd", "reason": text}]}
    exec(guard_source(read_manifest(json.dumps(document).encode()), "twins"), names := {"__package__": "twins"})
    assert names["skipped"] == {"_odd": text}


def test_a_cached_wheel_after_torch_was_swapped(release):
    error = python("import twins", release.wheel.install(), need(rocm_torch.overlay), fails=True)
    assert "ImportError: twins._C was built for torch 2.14.1+cu130 (CUDA 13.0), and torch 2.14.1+rocm" in error
    assert "pip cache remove twins" in error
    assert "uv cache clean twins" in error


def test_which_torches_it_accepts(release):
    code = """
        import twins
        for version, cuda, abi in [
            ("2.14.3+cu132", "13.2", True), ("2.15.0+cu130", "13.0", True), ("2.14.1+cu128", "12.8", True),
            ("2.14.1+cpu", None, True), ("2.14.1", "13.0", True), ("2.14.1+cu130", "13.0", False),
        ]:
            torch.version.__version__, torch.version.cuda, torch.compiled_with_cxx11_abi = version, cuda, lambda: abi
            try:
                print(twins._hipext.load("_C").answer())
            except ImportError as error:
                print(str(error).splitlines()[0].rpartition(": ")[2][:12])
    """
    assert release.wheel.python(code).splitlines() == [
        "42",
        "torch's ABI ",
        "the GPU runt",
        "the GPU runt",
        "a nightly, v",
        "their C++ AB",
    ]


@pytest.mark.parametrize(("major", "minor", "served"), [(8, 9, True), (12, 0, False)])
def test_a_gpu_with_no_code_is_named_before_the_launch(release, major, minor, served):
    code = (
        GPU.format(major, minor, "")
        + "from twins import _hipext as h\nh.require_code('_C', 'cuda:0')\nprint(h.has_code('_C', 'cpu'))"
    )
    said = release.wheel.python(code, fails=not served)
    assert (
        said == "False"
        if served
        else all(part in said for part in ("this GPU (12.0)", "8.0, 9.0", "HIPEXT_ARCHS=12.0 pip"))
    )


def test_on_rocm(project, rocm):
    project.fixture("twins").edit("pyproject.toml", '"gfx1100"', '"gfx11-generic"')
    code = (
        GPU.format(11, 5, "gfx1151")
        + "from twins import _hipext as h\nassert h.backend == 'rocm' and h.has_code('_C')\n"
        + "assert not h.has_code('_nvidia')\nh.load('_nvidia')"
    )
    assert "ImportError: twins: _nvidia was not built: it is for cuda only" in project.build(
        "--archs", "gfx1100"
    ).python(code, fails=True)
