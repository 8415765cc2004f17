"""The kernel suite, built by hipext for both vendors."""

import json
import os
import sys

from tests.rig import cuda as cuda_rig
from tests.rig import rocm as rocm_rig
from tests.rig import rocm_torch
from tests.support import REPOSITORY, hipext, need, run

ALL = bool(os.environ.get("KERNELS_ALL_TARGETS"))
CUDA = "7.5 8.0 8.7 9.0 10.0 11.0 12.0+PTX" if ALL else "9.0"
ALL_ROCM = """gfx9-generic gfx906 gfx908 gfx90a gfx942 gfx950 gfx10-1-generic gfx1011 gfx1012 gfx10-3-generic gfx1030
    gfx11-generic gfx1100 gfx12-generic gfx1201"""
ROCM = ALL_ROCM if ALL else "gfx942 gfx1030 gfx1100"


def test_both_vendors_offer_the_same_operators(project, tmp_path, cli):
    project.copy_of(REPOSITORY / "kernels")
    torches = {"cuda": rocm_torch.TORCH, "rocm": need(rocm_torch.overlay) / "torch"}
    toolkits = {"CUDA_HOME": need(cuda_rig.toolkit), "ROCM_HOME": need(rocm_rig.toolkit)}
    targets, skipped = {}, {}
    for vendor, archs in (("cuda", CUDA), ("rocm", ROCM)):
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
        site = os.pathsep.join(map(str, (wheel.install(), torches[vendor].parent)))
        assert "agree with float64" in run(sys.executable, "-m", "hipext_kernels", PYTHONPATH=site).stdout

    all_of_cuda = {*CUDA.split(), "9.0a"}
    assert targets == {"cuda": [all_of_cuda, all_of_cuda - {"7.5"}], "rocm": [set(ROCM.split())]}
    assert skipped == {"cuda": [], "rocm": ["hipext_kernels._tensor_core"]}
    assert cli("inspect", tmp_path / "cuda.json", tmp_path / "rocm.json")["differences"] == []


def test_hipext_check_finds_nothing(cli):
    assert cli("check", REPOSITORY / "kernels") == {"status": 0, "findings": []}
