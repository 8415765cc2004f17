"""The kernel suite, built by hipext for both vendors."""

import json
import os
import sys

import pytest

from tests.rig import cuda as cuda_rig
from tests.rig import rocm as rocm_rig
from tests.rig import rocm_torch
from tests.support import REPOSITORY, hipext, need, run

ALL = bool(os.environ.get("KERNELS_ALL_TARGETS"))
CUDA = "7.5 8.0 8.7 9.0 10.0 11.0 12.0+PTX" if ALL else "9.0"
ALL_ROCM = """gfx9-generic gfx906 gfx908 gfx90a gfx942 gfx950 gfx10-1-generic gfx1011 gfx1012 gfx10-3-generic gfx1030
    gfx11-generic gfx1100 gfx12-generic gfx1201"""
TUNED = ["gfx942", "gfx1030", "gfx1100", "gfx1201"]


def counts(build, *words, fails=False):
    command = sys.executable, REPOSITORY / "kernels/benchmarks/counts", build, *words
    return run(*command, fails=fails, ROCM_HOME=need(rocm_rig.toolkit))


def optimise_only_hoppers_files(project):
    """That makes nvcc several times quicker. Only those files can lose their `wgmma` pipelines."""
    patterns = ["csrc/*.cu", *(f"csrc/{folder}/*.cu" for folder in ("attention", "gptq", "rowwise", "rwkv7"))]
    for hoppers, others in [
        ("csrc/attention/hopper/*.cu", patterns),
        ("csrc/tensor_core/hopper_*.cu", ["csrc/tensor_core/gptq.cu"]),
    ]:
        override = f'[[tool.hipext.extensions.overrides]]\nfiles = ["{hoppers}"]'
        quick = f'[[tool.hipext.extensions.overrides]]\nfiles = {others}\ncuda.flags = ["--Ofast-compile=max"]\n'
        project.edit("pyproject.toml", override, quick + override)


@pytest.mark.slow
def test_both_vendors_offer_the_same_operators(project, tmp_path, cli, pytestconfig):
    project.copy_of(REPOSITORY / "kernels")
    rocm = ALL_ROCM if ALL else "gfx942 gfx1030 gfx1100"
    if not (ALL or pytestconfig.getoption("--wide")):
        rocm = "gfx942"
        optimise_only_hoppers_files(project)
    torches = {"cuda": rocm_torch.TORCH, "rocm": need(rocm_torch.overlay) / "torch"}
    toolkits = {"CUDA_HOME": need(cuda_rig.toolkit), "ROCM_HOME": need(rocm_rig.toolkit)}
    targets, skipped = {}, {}
    for vendor, archs in (("cuda", CUDA), ("rocm", rocm)):
        wheel = project.build("--torch", torches[vendor], "--archs", "all" if ALL else archs, **toolkits)
        assert "-cp310-abi3-" in wheel.path.name
        assert "Performance Loss" not in wheel.log, "ptxas serialised wgmma"
        report = hipext("inspect", "--load", "--json", "--torch", torches[vendor], wheel.path, **toolkits).stdout
        (tmp_path / f"{vendor}.json").write_text(report)
        [found] = json.loads(report)["wheels"]
        assert found["load_problems"] == []
        assert "_hipext_kernels::attention_backward" in found["interface"]["hipext_kernels._C"]["operators"]
        targets[vendor] = [set(binary["targets"][vendor]) for binary in found["binaries"]]
        skipped[vendor] = [one["name"] for one in wheel.manifest["skipped"]]
        if vendor == "rocm" and ALL:
            # Heads of 256 do not fit every GPU's registers.
            counts(wheel.path, "--no-spills", "--kernels", r"^(?!attention::.*, 256\b)", "--targets", *TUNED)
        site = os.pathsep.join(map(str, (wheel.install(), torches[vendor].parent)))
        # The package imports beside each torch, and runs without a GPU.
        assert "No kernel ran" in run(sys.executable, "-m", "hipext_kernels", "--device", "cpu", PYTHONPATH=site).stdout

    all_of_cuda = {*CUDA.split(), "9.0a"}
    assert targets == {"cuda": [all_of_cuda, all_of_cuda - {"7.5"}], "rocm": [set(rocm.split())]}
    assert skipped == {"cuda": [], "rocm": ["hipext_kernels._tensor_core"]}
    assert cli("inspect", tmp_path / "cuda.json", tmp_path / "rocm.json")["differences"] == []


LOOPS = """
#include "tile.cuh"
using namespace kernels;

// Each trip loads its two operands together, and multiplies them once.
__global__ void products(const tile::LeftFragment<float16>* left, const tile::RightFragment<float16>* right,
                         tile::Accumulator* out, int trips) {
  tile::Accumulator sum;
  NO_UNROLL for (int i = 0; i < trips; ++i) multiply_add(sum, left[64 * i + threadIdx.x], right[64 * i + threadIdx.x]);
  out[threadIdx.x] = sum;
}

__global__ void __launch_bounds__(1024) crowded(volatile float* data) {
  float values[300];
  UNROLL for (int i = 0; i < 300; ++i) values[i] = data[i + threadIdx.x];
  UNROLL for (int i = 0; i < 300; ++i) data[i] = values[299 - i];
}
"""


@pytest.mark.slow
def test_each_family_gets_its_product_and_a_spill_is_caught(tmp_path):
    rocm, source, library = need(rocm_rig.toolkit), tmp_path / "loops.hip", tmp_path / "loops.so"
    # Matrix instructions, dot products and calls for one tile in fp16.
    expected = {
        "gfx9-generic": ["0", "0", "1"],
        "gfx906": ["0", "32", "0"],
        "gfx9-4-generic": ["1", "0", "0"],
        "gfx10-3-generic": ["0", "64", "0"],
        "gfx11-generic": ["1", "0", "0"],
        "gfx12-generic": ["1", "0", "0"],
    }
    source.write_text(LOOPS)
    flags = [f"--offload-arch={target}" for target in expected]
    flags += [
        f"-I{folder}" for folder in (REPOSITORY / "kernels/csrc", REPOSITORY / "hipext/include", rocm / "include")
    ]
    flags += [f"--rocm-path={rocm}", "-D__HIP_PLATFORM_AMD__", "-std=c++20", "-O3", "-fPIC", "-shared", "-no-hip-rt"]
    run(rocm / "llvm/bin/clang++", *flags, "--offload-compress", source, "-o", library)

    header, _, *lines = counts(library, "--no-spills", "--kernels", "products").stdout.splitlines()
    rows = [dict(zip(header[2:-2].split(" | "), line[2:-2].split(" | "), strict=True)) for line in lines]
    assert {row["target"]: [row["matrix"], row["dot products"], row["calls"]] for row in rows} == expected
    assert {row["waits in turn"] for row in rows if row["matrix"] == "1"} == {"1"}
    assert "crowded on gfx906" in counts(library, "--no-spills", fails=True).stderr


def test_hipext_check_finds_nothing(cli):
    assert cli("check", REPOSITORY / "kernels") == {"status": 0, "findings": []}
