"""What the recorder does without a GPU."""

import os
import sys
from pathlib import Path

from tests.replay import recording
from tests.replay.nvcc import for_recording
from tests.replay.record import Candidate, choose
from tests.support import REPOSITORY, run

HERE = Path(__file__).parent


def test_every_launch_is_seen_and_a_failed_one_is_not_recorded(cuda, tmp_path):
    libraries = Path(os.environ["CUDA_HOME"], "lib")
    build = f"$PYTORCH_NVCC -w -cudart none -L{libraries} -l:libcudart.so.13 {HERE}/kernels.cu -o {tmp_path}/kernels"
    command = [sys.executable, "-m", "tests.replay.record", tmp_path / "out.zip", "--", "sh", "-c"]
    run(*command, f"{build} && {tmp_path}/kernels", cwd=REPOSITORY, fails=True)
    result = recording.load(tmp_path / "out.zip")
    assert not result.launches
    assert len(result.missed) == 9
    assert all(reason.startswith("CUDA reported") for reason in result.missed.values())


def test_a_build_gets_8_0s_code_without_fast_math():
    asked = ["-O3", "--use_fast_math", "-gencode", "arch=compute_90,code=sm_90", "-arch=sm_89", "--ftz=true", "k.cu"]
    assert for_recording(asked) == ["-O3", "k.cu", "-gencode=arch=compute_80,code=compute_80"]


def test_other_instances_come_before_further_launches_of_one():
    large, small, other, costly = (
        Candidate(Path(), kernel, changed, cost)
        for kernel, changed, cost in [("float", 90, 10), ("float", 50, 10), ("half", 5, 10), ("double", 99, 80)]
    )
    assert choose([small, large, other, costly], most_launches=2, budget=100) == [large, other]
