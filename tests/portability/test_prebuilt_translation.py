"""A wheel serves only where it was translated as this build would translate."""

import json
import sys

import pytest

from tests.support import extension, run

SHUFFLE = "__global__ void k(float* p) { *p = __shfl_down(*p, threadIdx.x & 31); }\n"


@pytest.mark.any_rocm
def test_the_warp_model_must_agree(rocm, project, tmp_path):
    wheel = project.configure(extension(), {"k.cu": SHUFFLE}).build("--out", tmp_path / "wheels", "--warps", "native")
    only = ["--prebuilt=only", "--prebuilt-urls", f"{wheel.path.parent}/{{filename}}"]
    assert "built with native warps, not cuda ones" in project.fail(*only)
    assert "built in the hip dialect, not in the cuda one" in project.fail(*only, "--dialect", "cuda")
    assert project.build(*only, "--warps", "native").manifest == wheel.manifest


@pytest.mark.any_rocm
@pytest.mark.parametrize("translation", [None, 0])
def test_a_wheel_of_an_older_translation_is_passed_over(rocm, project, tmp_path, translation):
    wheel = project.configure(extension()).build()
    manifest = wheel.manifest
    manifest["extensions"][0]["translation"] = translation
    folder = wheel.unpack()
    next(folder.glob("*.dist-info/**/hipext.json")).write_text(json.dumps(manifest))
    (tmp_path / "wheels").mkdir()
    run(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", tmp_path / "wheels")
    only = ["--prebuilt=only", "--prebuilt-urls", f"{tmp_path}/wheels/{{filename}}"]
    assert "an older hipext translated demo._C" in project.fail(*only)
