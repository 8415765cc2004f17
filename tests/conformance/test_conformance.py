"""CUDA programs go through a real ROCm build, and must give the values that an H100 gave with nvcc 13.0."""

import shutil
import sys

import pytest

from hipext._conformance import suite
from tests.conformance.simulator import FaultError, Simulator
from tests.support import executable, extension

WAVE_SIZES = {"gfx942": 64, "gfx1100": 32}
NEED_HALF_OPERATORS = ("pairs.cu",)
NEED_LIBRARIES = ("cub.cu", "torch.cu")  # The older ROCm has no hipCUB or Thrust.
# In the place of a compiler cache, it keeps each target's optimised IR, and then compiles as it was asked.
_KEEP_IR = """
import os, subprocess, sys
folder, *command = sys.argv[1:]
targets = [word for word in command if word.startswith("--offload-arch=")]
for target in targets:
    alone = [word for word in command[:-1] if word == target or word not in targets]
    ir = f"{folder}/{target.partition('=')[2]}.ll"
    subprocess.run([*alone, ir, "--offload-device-only", "-emit-llvm", "-S"], check=True)
os.execvp(command[0], command)
"""


def simulators(project, tmp_path, sources, targets, more=""):
    shutil.copytree(suite.PROGRAMS, project.root / "programs", dirs_exist_ok=True)
    # The compilers' own headers take most of the time, so they are read once.
    project.configure(extension(more=more), {"k.cu": "".join(f'#include "programs/{one.name}"\n' for one in sources)})
    (tmp_path / "keep_ir.py").write_text(_KEEP_IR)
    launcher = executable(tmp_path / "keep-ir", f'exec {sys.executable} {tmp_path}/keep_ir.py {tmp_path} "$@"')
    wheel = project.build("--archs", " ".join(targets), "--launcher", launcher)
    return wheel, {target: Simulator(tmp_path / f"{target}.ll", WAVE_SIZES[target]) for target in targets}


def differences(simulator, sources):
    programs = [program for source in sources for program in suite.programs_in(source)]
    return [line for program in programs for line in suite.differences(program, simulator.run(program.name))]


@pytest.mark.wide("old_rocm")
def test_programs_give_nvidias_values_on_both_wave_sizes(each_rocm, project, tmp_path):
    sources = [source for source in suite.sources() if source.name not in NEED_LIBRARIES + NEED_HALF_OPERATORS]
    wheel, built = simulators(project, tmp_path, sources, list(WAVE_SIZES))
    assert wheel.manifest["extensions"][0]["warps"] == "cuda"
    assert {target: differences(simulator, sources) for target, simulator in built.items()} == {
        target: [] for target in WAVE_SIZES
    }


SPELLINGS = """\
#include "pairs.cu"
struct Limits {
  int count = 0;
  int warpSize;
  __device__ explicit Limits(int lanes) : warpSize(lanes) {}
  __device__ int twice() const { return 2 * warpSize; }
};
struct Fixed { static constexpr int warpSize = 5; static constexpr int more = warpSize + 1; };
struct Hit { float3 place; int id; };
PROGRAM(spellings) {
  const Limits limits(7);
  float4 sums[2] = {0};
  Hit hit = {0.f};
  PUT(warpSize == 32 && limits.warpSize == 7 && limits.twice() == 14 && Fixed::warpSize + Fixed::more == 11);
  __shared__ float of_warp[8];
  float sum = thread < 224 ? 32 : 16;
  if (thread % 32 == 0) of_warp[thread / 32] = 0;
  atomicAdd(of_warp + thread / 32, 1.f);
  if (thread % 32 == 0) sum = of_warp[thread / 32];
  PUT(sum == (thread < 224 ? 32 : 16));
  PUT(sums[0].y + sums[1].w + hit.place.z + hit.id == 0);
}
"""
OPENED = """\
#include <cub/block/block_exchange.cuh>
using namespace at::native::cuda_utils;
PROGRAM(opened) {
  using Exchange = cub::BlockExchange<int, 256, 3>;
  __shared__ Exchange::TempStorage room;
  int items[3] = {3 * thread, 3 * thread + 1, 3 * thread + 2}, least = 0;
  bool is_striped = true;
  if (thread < 224) {
    least = WarpReduce(thread, Smallest());
    Exchange(room).BlockedToWarpStriped(items, items);
    is_striped = items[2] == thread / 32 * 96 + 64 + thread % 32;
    Exchange(room).WarpStripedToBlocked(items);
  }
  PUT(is_striped), PUT(items[1] == 3 * thread + 1), PUT(thread >= 224 || thread % 32 || least == thread);
}
"""


def all_hold(simulator, program):
    return set(memoryview(suite.values_in(simulator.run(program))).cast("I")) == {1}


@pytest.mark.wide("old_rocm")
def test_pairs_layouts_and_a_member_named_warp_size(each_rocm, project, tmp_path):
    project.write({"programs/spellings.cu": SPELLINGS})
    _, built = simulators(
        project, tmp_path, [project.root / "programs/spellings.cu"], ["gfx942"], "half-operators = true"
    )
    assert differences(built["gfx942"], [suite.PROGRAMS / "pairs.cu"]) == []
    assert all_hold(built["gfx942"], "spellings")


def test_the_warps_of_torch_and_cub_have_32_lanes(rocm, project, tmp_path):
    sources = [suite.PROGRAMS / name for name in NEED_LIBRARIES]
    project.write({"programs/opened.cu": OPENED})
    _, built = simulators(project, tmp_path, [*sources, project.root / "programs/opened.cu"], ["gfx942"])
    assert differences(built["gfx942"], sources) == []
    assert all_hold(built["gfx942"], "opened")


@pytest.mark.any_rocm
def test_without_the_forgiving_flags_and_the_cuda_dialect_the_values_differ(rocm, project, tmp_path):
    source = suite.PROGRAMS / "undefined.cu"
    table = 'rocm.flags = ["-fstrict-aliasing"]\nrocm.dialect = "hip"'
    _, built = simulators(project, tmp_path, [source], ["gfx1100"], table)
    programs = {program.name: program for program in suite.programs_in(source)}
    for name in ("punned_types", "long_shifts", "floats_as_any_integer"):
        assert list(suite.differences(programs[name], built["gfx1100"].run(name))), name


@pytest.mark.any_rocm
def test_a_lane_of_the_whole_wave_is_noticed(rocm, project, tmp_path):
    """Token pasting hides a name from the translation, so that HIP's own ballot, of 64 lanes, is called."""
    source = suite.PROGRAMS / "warps.cu"
    planted = "#define JOIN(a, b) a##b\n#define __ballot_sync(mask, holds) unsigned(JOIN(_, _ballot)(holds) & (mask))\n"
    project.write({"planted.h": planted})
    _, built = simulators(project, tmp_path, [source], ["gfx942"], 'flags = ["-include", "planted.h"]')
    assert any("thread 32:" in line for line in differences(built["gfx942"], [source]))


FOR_64_LANES = """\
#include "program.cuh"
#ifdef USE_ROCM
#define LANES 64
#endif
PROGRAM(sum) {
  int value = 1;
  for (int step = LANES / 2; step; step /= 2) value += __shfl_down(value, step);
  PUT(thread || value == 64);
}
"""


@pytest.mark.any_rocm
def test_a_port_for_64_lanes_stops_on_32(rocm, project, tmp_path):
    project.write({"programs/sum.cu": FOR_64_LANES})
    _, built = simulators(project, tmp_path, [project.root / "programs/sum.cu"], list(WAVE_SIZES))
    assert all_hold(built["gfx942"], "sum")
    with pytest.raises(FaultError, match="written for waves of 64 lanes"):
        built["gfx1100"].run("sum")


@pytest.mark.any_rocm
def test_native_warps_of_32_lanes_are_cudas(rocm, project, tmp_path):
    sources = [suite.PROGRAMS / "warps.cu"]
    _, built = simulators(project, tmp_path, sources, ["gfx1100"], 'rocm.warps = "native"')
    assert differences(built["gfx1100"], sources) == []
