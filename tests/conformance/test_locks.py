"""A spin lock works where no two lanes of a wave want it, and otherwise stops with a message."""

import numpy as np
import pytest

from tests.conformance.simulator import FaultError, HangError, Region
from tests.conformance.test_conformance import WAVE_SIZES, simulators

LOCKS = """\
constexpr int kFree = 0;
#define LOCKED(name, wait)                                                      \\
  extern "C" __global__ void name(int* locks, volatile int* counts, int every, int sharing) { \\
    if (threadIdx.x % every) return;                                            \\
    const int own = threadIdx.x / sharing;                                      \\
    wait;                                                                       \\
    counts[own] = counts[own] + 1;                                              \\
    __threadfence();                                                            \\
    atomicExch(locks + own, 0);                                                 \\
  }
LOCKED(compared, while (atomicCAS(locks + own, kFree, threadIdx.x + 1) != kFree) {})
LOCKED(exchanged, while (1 == ::atomicExch(&locks[own], 1)) __nanosleep(8))
LOCKED(turned, do {} while (atomicCAS(locks + own, 0, 1)))
#define HIDDEN atomicCAS
LOCKED(unguarded, while (HIDDEN(locks + own, 0, 1)) {})

extern "C" __global__ void lock_free(int* count, int*, int, int) {
  int seen;
  do seen = *static_cast<volatile int*>(count);
  while (atomicCAS(count, seen, seen + 1) != seen);
}

extern "C" __global__ void probing(int* table, int* other, int, int) {
  int slot = 0;
  while (atomicCAS(table + slot++, 0, 1) != 0);
  slot = -1;
  do { ++slot; } while (atomicCAS(other + slot, 0, 1) != 0);
}
"""


@pytest.mark.wide("old_rocm")
def test_a_spin_lock_works_or_stops(each_rocm, project, tmp_path):
    project.write({"programs/locks.cu": LOCKS})
    _, built = simulators(project, tmp_path, [project.root / "programs/locks.cu"], list(WAVE_SIZES))

    def counts(target, kernel, every, sharing):
        locks, counted = Region.holding(bytes(512)), Region.holding(bytes(512))
        arguments = [locks.pointer, counted.pointer, np.int32(every).tobytes(), np.int32(sharing).tobytes()]
        built[target].launch(kernel, [1], [128], arguments, [locks, counted])
        return list(np.trim_zeros(counted.content.view(np.int32) + locks.content.view(np.int32)))

    for target, lanes in WAVE_SIZES.items():
        for kernel, line in (("compared", 11), ("exchanged", 12), ("turned", 13)):
            assert counts(target, kernel, 1, 1) == [1] * 128
            assert counts(target, kernel, lanes, 128) == [128 // lanes]
            with pytest.raises(FaultError, match=rf"locks\.cu:{line}: .*two threads of one wave want this spin lock"):
                counts(target, kernel, lanes // 2, 128)
        assert counts(target, "lock_free", 1, 1) == [128]
        assert counts(target, "probing", 1, 1) == [2] * 128
        with pytest.raises(HangError):
            counts(target, "unguarded", 1, 128)
