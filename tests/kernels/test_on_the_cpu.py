"""The kernel suite's own tests, on its references and on the simulator."""

import os
import re
import shutil
import sys

import pytest

from tests.support import REPOSITORY, run


@pytest.fixture
def suite(project, cpu):
    site = project.copy_of(REPOSITORY / "kernels").build().install()
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, project.root / "flash-attn")

    def call(*words, target=None, fails=False):
        """Returns the number of tests that passed, and the output."""
        if target:
            words += ("-p", "tests.kernels.simulator", f"--simulate={target}", f"--sources={project.root / 'csrc'}")
        output = run(
            *(sys.executable, "-m", "pytest", "-q", "--tb=short", "tests", *words),
            cwd=project.root,
            fails=fails,
            PYTHONPATH=os.pathsep.join(map(str, (site, REPOSITORY))),
            OMP_NUM_THREADS=1,
        ).stdout
        passed = re.search(r"(\d+) passed", output)
        return int(passed[1]) if passed else 0, output

    return call


def test_the_references(suite):
    passed, output = suite("-rs")
    assert passed > 200
    assert "flash_attn'" not in output, "the flash_attn package's tests were skipped"


@pytest.mark.parametrize("target", ["gfx906", "gfx908", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
@pytest.mark.wide("gfx906", "gfx908", "gfx1030", "gfx1201")
def test_the_portable_kernels(suite, target):
    assert suite("-k", "(portable or chunked) and not hazards", target=target)[0] > 150


def test_the_hazards_on_gfx90a(suite, project):
    # Both are attention's, so the other operators need not be compiled.
    for folder in ("gptq", "rowwise", "rwkv7"):
        shutil.rmtree(project.root / "csrc" / folder)
    for name in ("bindings.cpp", "linear.cu"):
        (project.root / "csrc" / name).unlink()
    hazards = "-k", "hazards and portable"
    assert suite(*hazards, target="gfx90a")[0] == 2

    # Without its cure, each fails.
    project.edit("csrc/attention/backward.cu", "tile::kFlushesSubnormals<T> ? 0x1p14f : 1", "1")
    project.edit(
        "csrc/attention/backward.cu", 'launch_blocks("attention_backward"', 'launch_at_once("attention_backward"'
    )
    project.edit(
        "csrc/attention/backward.cu",
        "using tile::Side;",
        """using tile::Side;
        void launch_at_once(const char* name, auto kernel, int device, unsigned count, unsigned threads, size_t shared,
                            auto... arguments) {
          hipext::launch(name, kernel, device, {count, threads, shared}, 0u, arguments...);
        }""",
    )
    passed, output = suite(*hazards, target="gfx90a", fails=True)
    assert passed == 0
    assert "HIP allows fewer than 2^32 threads" in output


def test_a_32_lane_assumption_fails_at_64_lanes_only(suite, project):
    project.edit(
        "csrc/rowwise/amax.cu",
        "maximum = hipext::wave_reduce(maximum, [](uint32_t a, uint32_t b) { return max(a, b); });",
        "for (int step = 16; step; step /= 2) maximum = max(maximum, hipext::shuffle_xor(maximum, step));",
    )
    assert suite("-k", "amax and portable", target="gfx1100")[0] > 10
    assert "== 3" in suite("-k", "amax and portable", target="gfx942", fails=True)[1]


def test_a_missing_barrier_fails(suite, project):
    project.edit("csrc/rowwise/amax.cu", "__syncthreads();", "")
    assert "== 3" in suite("-k", "amax and portable", target="gfx1100", fails=True)[1]
