"""Code that nvcc takes and clang would not, or in which HIP's functions would win over the project's."""

import shutil
from pathlib import Path

import pytest

from hipext._conformance import suite
from tests.conformance.test_conformance import WAVE_SIZES, differences, simulators
from tests.support import extension

LENIENT = Path(__file__).with_name("lenient")
REPAIRED = "its copy is edited for clang"


@pytest.mark.wide("old_rocm")
def test_repaired_code_gives_nvidias_values(each_rocm, project, tmp_path, monkeypatch):
    """It stands apart from the suite, since it fails to compile at first."""
    shutil.copytree(LENIENT, project.root / "programs")
    monkeypatch.setattr(suite, "RECORDED", LENIENT)
    sources = [LENIENT / "lenient.cu"]
    wheel, built = simulators(project, tmp_path, sources, list(WAVE_SIZES), 'flags = ["-w"]')
    assert REPAIRED in wheel.log
    assert [differences(simulator, sources) for simulator in built.values()] == [[], []]
    assert (project.root / "programs/lenient.cu").read_bytes() == sources[0].read_bytes()


SHIFTS = """\
#define BIT(n) (1u << (n))
template <int bits> constexpr unsigned low_mask() { return BIT(bits) - 1; }
template <class T> constexpr T high(T value) { return value >> 32; }
template <class T> constexpr int words(T value) {
  if (value > 0xffffffffull) { value >>= 32; return 2; }
  return 1;
}
template <int bits> struct Low { static constexpr unsigned mask = (1u << bits) - 1; };
#pragma GCC diagnostic ignored "-Wshift-count-overflow"
struct Wide { int shifted; constexpr Wide operator>>(int count) const { return {shifted + count}; } };
#if BIT(3) == 8
static_assert(words(1u) + words(~0ull) == 3 && high(Wide{0}).shifted == 32);
#endif
"""


@pytest.mark.any_rocm
def test_a_repaired_shift_means_the_same_in_a_condition_a_host_file_and_a_class(rocm, project):
    device = """\
        #include "shifts.h"
        __global__ void k(unsigned* x) { *x = low_mask<32>() + high(*x) + words(*x); }
        static_assert(Low<32>::mask == ~0u && Low<4>::mask == 15);
        template <int bits> unsigned unheard() { return (1u << bits) - 1; }
        int host_bits();
        extern "C" int answer() { return __builtin_popcount(low_mask<32>() & unheard<32>()) + host_bits(); }
        """
    host = '#include "shifts.h"\nint host_bits() { return __builtin_popcount(low_mask<10>()); }\n'
    files = {"k.cu": device, "h.cpp": host, "shifts.h": SHIFTS}
    wheel = project.configure(extension(sources=["k.cu", "h.cpp"]), files).build()
    assert REPAIRED in wheel.log and wheel.answer == 42
    project.configure(extension(more='defines = ["MASK=(1u<<32)-1"]'), {"k.cu": "__device__ int f() { return MASK; }"})
    assert "Write that case out" in project.fail()


OWN_OPERATOR = """\
#include <cuda_runtime.h>
struct Turn {
  float2 parts;
  Turn(float2 from) : parts(from) {}
};
inline float2 operator*(Turn a, Turn b) { return make_float2(a.parts.x * b.parts.x - a.parts.y * b.parts.y, 0); }
inline int2 operator*(int2 a, float gain) { return make_int2(a.x * gain, a.y * gain); }
template <class T> __host__ __device__ T max(const T& a, const T& b) { return a.x < b.x ? b : a; }
static bool has_own_operators() {
  return (make_float2(1, 2) * make_float2(3, 4)).x == -5 && (make_int2(8, 0) * 0.5).x == 4;
}
"""
DEVICE_FILE = """\
#undef __CUDA_NO_HALF_CONVERSIONS__
#include <cuda_fp16.h>
#include <memory>
#include "own.h"

#ifdef __CUDA_NO_HALF_OPERATORS__
__device__ __half operator*(__half a, __half b) { return __hmul(a, b); }
#endif

__device__ int twice(int x);
int twice(int x) { return 2 * x; }
template <class T> __device__ typename T::value_type first(T list) { T::value_type x = list[0]; return x; }

template <class T> struct Larger { T operator()(T a, T b) { return a < b ? b : a; } };
template <class F> __host__ __device__ constexpr int applied(F f, int a) { return f(a, 0); }
__global__ void clamped(int* x) { *x = applied(Larger<int>(), *x); }

struct Sum {
  int total;
  __device__ Sum();
};
__device__ Sum::Sum() : total(6) {}

namespace own { __device__ short powif(float, int) { return 1; } }
using namespace own;
// HIP's `max` could not compare these.
__global__ void helpers(short1* x) { x[0] = max(x[1], x[2]); static_assert(sizeof powif(1.f, 2) == 2); }

__global__ void declared(__half* x);
void declared(__half* x) { x[0] = x[1] * __half(FLT_MIN + twice(threadIdx.x)); }
__global__ void __launch_bounds__(128, 2, 1) bounded(int* x) { *x = 1; }
__global__ void __maxnreg__(32) capped(long long* x) { atomicOr(x, 1ll), atomicMax((float*)x, 1); }

#if defined(__DRIVER_TYPES_H__) && defined(__CUDA_RUNTIME_H__) && defined(__CUDA_FP16_H__) && !defined(__CUDA_BF16_H__)
bool in_a_host_file(), in_fp8();
#endif
const cudaDeviceAttr sizes[] = {cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaDevAttrReservedSharedMemoryPerBlock,
                                cudaDevAttrMaxSharedMemoryPerMultiprocessor, cudaDevAttrMaxBlocksPerMultiprocessor};
using Mapped = decltype(cudaHostGetDevicePointer((float**)0, 0, 0), cudaMalloc3DArray(0, 0, cudaExtent{}));
static bool is_near(double got, double wanted) { return fabs(got - wanted) <= 1e-14 * fabs(wanted); }

extern "C" int answer() {
  float sine, cosine;
  sincospi(1.5f, &sine, &cosine);
  int4 whole = (make_int4(1, 2, 3, 4) * make_int4(2, 2, 2, 2) - 1) << 1;  // These operators are only HIP's.
  whole %= 4, ++whole;
  const bool holds[] = {
      std::make_unique<Sum>()->total == 6 && dim3(make_uint3(1, 2, 3)).z == 3 && uint3(dim3(4)).y == 1,
      has_own_operators(), in_a_host_file(), in_fp8(),
      whole == 3 && -whole != whole && (1 / make_float3(1, 2, 4)).z == 0.25f,
      sizeof(sqrt(2.f)) + sizeof(pow(2.f, 2.f)) + sizeof(rsqrt(2.f)) == 12,
      isfinite(1.f) && isnan(NAN) && !isinf(1.) && signbit(-0.f),
      rsqrtf(16) == 0.25f && rcbrt(8.) == 0.5,
      sine == -1 && cosine == 0 && sinpi(1e9) == 0 && is_near(cospi(-7 / 3.), 0.5),
      is_near(erf(erfinv(-1e-9)), -1e-9) && is_near(erf(erfinv(0.75)), 0.75) && isinf(erfinv(1.)) && isnan(erfinv(2.)),
      is_near(normcdfinv(0.975), 1.959963984540054) && is_near(normcdf(-1.), 0.15865525393145705),
  };
  int wrong = 0;
  for (unsigned index = 0; index < sizeof holds; ++index) wrong |= !holds[index] << index;
  return wrong;
}
"""
HOST_FILE = '#include "own.h"\nbool in_a_host_file() { float4 one{1}; return has_own_operators() && one.y == 0; }\n'
HOST_FP8 = """\
#include <cuda_fp8.h>
#include "own.h"
bool in_fp8() { return __nv_fp8_e4m3(1e9f).__x == 0x7e && float(__nv_fp8_e5m2(-1.3)) == -1.25f && has_own_operators(); }
"""


@pytest.mark.wide("old_rocm")
def test_host_code_and_declarations_mean_what_they_do_under_nvcc(each_rocm, project):
    files = {"k.cu": DEVICE_FILE, "own.h": OWN_OPERATOR, "host.cpp": HOST_FILE, "fp8.cpp": HOST_FP8}
    project.configure(extension(sources=["k.cu", "host.cpp", "fp8.cpp"]), files)
    assert project.build().answer == 0


@pytest.mark.any_rocm
def test_a_repair_is_kept_for_as_long_as_it_fits(rocm, project):
    source = """\
        #include "cell.h"
        template <class T> int read(T cell) { return cell.get<3>(1); }
        extern "C" int answer() { return read(Cell{}); }
        """
    as_a_template = "struct Cell { template <int n> int get(int m) { return n + m; } };\n"
    project.configure(extension(), {"k.cu": source, "cell.h": as_a_template})
    assert REPAIRED in (first := project.build()).log and first.answer == 4
    assert project.build().compiled == set()
    project.edit("cell.h", "n + m", "n - m")
    assert REPAIRED not in (second := project.build()).log and second.answer == 2
    # The same line is now two comparisons, which clang takes for a mistake unless told otherwise.
    project.write({"cell.h": '#pragma clang diagnostic ignored "-Wparentheses"\nstruct Cell { int get = 2; };\n'})
    assert project.build().answer == 0


@pytest.mark.any_rocm
def test_what_cannot_be_repaired_has_its_line_and_its_cause(rocm, project):
    source = """\
        struct Tally { int count = 0; };
        #define ROOM(name) __shared__ Tally name[4]
        __global__ void k(int* x) { ROOM(tallies); tallies[*x].count = 1; }
        """
    message = project.configure(extension(), {"k.cu": source}).fail()
    assert "k.cu:3:" in message and "outside a macro" in message and REPAIRED not in message


@pytest.mark.wide
@pytest.mark.any_rocm
def test_clusters_are_named(rocm, project):
    source = "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_cluster().sync(); }\n"
    message = project.configure(extension(), {"k.cu": source}).fail()
    assert "k.cu:2:" in message and "clusters of blocks" in message


@pytest.mark.any_rocm
def test_a_texture_names_the_target_that_has_none(rocm, project):
    source = "__global__ void k(cudaTextureObject_t line, float* x) {\n  *x = tex1Dfetch<float>(line, 3);\n}\n"
    message = project.configure(extension(), {"k.cu": source}).fail("--archs", "gfx1100 gfx942")
    assert "k.cu:2:" in message and "gfx942 has no texture units" in message
    assert project.build("--archs", "gfx1100").compiled == {"k.cu"}


def test_the_limits_of_a_float_on_cuda_13(cuda, project):
    project.configure(extension(), {"k.cu": "__global__ void k(double* x) { *x = DBL_EPSILON; }\n"})
    assert "add -include cfloat to flags" in project.fail()
    project.configure(extension(more='flags = ["-include", "cfloat"]'), {"k.cu": (project.root / "k.cu").read_text()})
    assert project.build().compiled == {"k.cu"}


def test_cubs_macros_and_a_decomposer(rocm, project):
    source = """\
        #include <cub/block/block_radix_sort.cuh>
        struct Parts {
          __device__ cuda::std::tuple<short&, short&> operator()(short2& key) const { return {key.y, key.x}; }
        };
        __global__ void k(short2* keys) {
          using Sort = cub::BlockRadixSort<short2, 32, 1>;
          __shared__ Sort::TempStorage room;
          short2 own[1] = {keys[threadIdx.x]};
          Sort(room).Sort(own, Parts{});
          keys[threadIdx.x] = own[0];
        }
        extern "C" int answer() {
          CubDebugExit(cudaSuccess);
          return CUB_MAX(3, cuda::std::get<1>(cuda::std::tuple(1, 7))) + (CubDebug(cudaErrorNotReady) != cudaSuccess);
        }
        """
    assert project.configure(extension(), {"k.cu": source}).build().answer == 8


def test_a_host_file_gets_the_overloads_of_cudas_runtime(each_rocm, project):
    calls = ["cudaMalloc3DArray(0, 0, cudaExtent{})", "cudaEventCreate(0, cudaEventDisableTiming)"]
    files = {f"a{n}.cpp": f"#include <cuda_runtime.h>\nusing T = decltype({call});" for n, call in enumerate(calls)}
    table = "\n".join(extension(f"demo.{name[:2]}", [name, "k.cu"]) for name in files)
    assert project.configure(table, files | {"k.cu": ""}).build().compiled >= set(files)
