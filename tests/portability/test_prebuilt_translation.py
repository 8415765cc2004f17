"""A wheel serves only where it was translated as this build would translate."""

import json
import sys

import pytest

from tests.support import KERNEL, extension, run

SHUFFLE = "__global__ void k(float* p) { *p = __shfl_down(*p, threadIdx.x & 31); }\n"
MINIMUM = "#include <algorithm>\nlong blocks(long n) { return std::min(n, 65535l); }\n" + KERNEL


@pytest.mark.any_rocm
def test_the_warp_model_must_agree(rocm, project, tmp_path):
    wheel = project.configure(extension(), {"k.cu": SHUFFLE}).build("--out", tmp_path / "wheels", "--warps", "native")
    only = ["--prebuilt=only", "--prebuilt-urls", f"{wheel.path.parent}/{{filename}}"]
    assert "built with native warps, not cuda ones" in project.fail(*only)
    assert project.build(*only, "--warps", "native").manifest == wheel.manifest


@pytest.mark.any_rocm
@pytest.mark.parametrize(("source", "is_taken"), [(KERNEL, True), (SHUFFLE, False), (MINIMUM, False)])
def test_a_released_wheel_is_taken_only_where_no_mend_changes_a_result(rocm, project, tmp_path, source, is_taken):
    wheel = project.configure(extension(), {"k.cu": source}).build()
    manifest = wheel.manifest
    del manifest["read"], manifest["extensions"][0]["warps"]
    folder = wheel.unpack()
    next(folder.glob("*.dist-info/**/hipext.json")).write_text(json.dumps(manifest))
    (tmp_path / "wheels").mkdir()
    run(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", tmp_path / "wheels")
    only = ["--prebuilt=only", "--prebuilt-urls", f"{tmp_path}/wheels/{{filename}}"]
    if is_taken:
        assert not project.build(*only).compiled
    else:
        assert "this one corrects its results" in project.fail(*only)
