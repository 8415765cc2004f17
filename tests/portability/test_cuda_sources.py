"""Real builds of sources that were written for nvcc alone."""

import os

import pytest

from tests.support import extension, run

KERNEL = "__global__ void k(float* x) { x[0] = 7.f; }\n"
ONLY_FOR_NVCC = """\
#include <cuda_runtime.h>
#include "device_launch_parameters.h"
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuComplex.h>
#include <algorithm>
#include <complex>
#include <cstdint>
#include <both.h>
#include "shared.cuh"

#define WARPS (1024 / warpSize)
template <int N> __global__ void k(float* x, __half2* h) {
  __shared__ float sums[WARPS];
  sums[threadIdx.x / warpSize] = cuCabsf(make_cuComplex(x[0], N));
  __syncthreads();
  x[0] = __shfl_down_sync(0xffffffff, sums[1], 1);
  atomicAdd(h, __hmax2(h[1], h[2]));
  static_assert(sizeof rsqrt(x[0]) + sizeof erfinv(x[0]) + sizeof sinpi(x[0]) == 12 && sizeof rsqrt(N) == 8);
  sincospi(x[0], x + 1, x + 2);
}

template <bool> static int late() { return 1; }
template int late<true>();

void go(float* x, __half2* h) {
  cudaFuncAttributes attributes;
  cudaEvent_t event;
  cudaFuncGetAttributes(&attributes, k<2>);
  cudaFuncSetAttribute(k<2>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  cudaFuncSetCacheConfig(k<2>, cudaFuncCachePreferShared);
  cudaEventCreate(&event, cudaEventDisableTiming);
  k<2> << <1, 1, 0, cudaStreamPerThread >> > (x, h);
}

extern "C" int answer() {
  volatile int64_t many = 3000000000;
  const int64_t elements = many;
  const bool holds[] = {
      std::min(elements, int64_t(65535)) == 65535,
      min(elements, int64_t(65535)) == 65535,
      max(0.25f, 0.5f) == 0.5f,
      std::max(elements, 1) == elements,  // nvcc rejects this one, and torch's hipify did not.
      sizeof(std::exp(1.f)) == sizeof(float),
      std::exp(std::complex<double>()).real() == 1,
      from_host_file(elements) == 65535 + 1,
      MAJOR_VERSION == 3 && sizeof(DTYPE) == 2,
      std::char_traits<char>::length("cudaFree") == 8,
      __bfloat16_as_ushort(__low2bfloat16(__floats2bfloat162_rn(1.5f, 2))) == 0x3fc0,
      __bfloat162float(__short_as_bfloat16(0x4000)) == 2 && is_ordered(1, NAN) == false,
#if CUDART_VERSION >= 12000
      true,
#endif
  };
  return std::count(std::begin(holds), std::end(holds), true);
}
"""
SHARED = """\
#include <algorithm>
#include <cstdint>
template <bool> int late();
int64_t from_host_file(int64_t elements);
bool is_ordered(float a, float b);
inline int64_t blocks_for(int64_t elements) { return std::min(elements, int64_t(65535)); }
"""
HOST = '#include "shared.cuh"\nint64_t from_host_file(int64_t n) { return blocks_for(n) + late<true>(); }\n'
HOST_BF16 = """\
#include <cuda_bf16.h>
#ifdef _OPENMP
#error "clang's OpenMP would be a second runtime"
#endif
bool is_ordered(float a, float b) { return __hne(__float2bfloat16_rn(a), __float2bfloat16_rn(b)); }
"""
KNOWS_HIP = (
    '#if defined(__CUDACC__)\n#if CUDA_VERSION < 7000\n#error "needs CUDA 7"\n#endif\n#elif defined(__HIP__)\n#endif\n'
)
OWN_FALLBACKS = """\
#include <cuda_fp16.h>
#include <cooperative_groups.h>
#ifdef USE_ROCM
#define __shfl_xor_sync(mask, value, bits) __shfl_xor(value, bits)
#define __stcg(to, value) *to = value
#define cudaStreamLegacy nullptr
#define CUDART_INF_F __builtin_inff()
__device__ inline void atomicAdd(half* to, half value) {}
__device__ inline half2 __hmax2(half2 a, half2 b) { return a; }
static __device__ int __dp4a(int a, int b, int c) { return c; }
template <class T> __device__ T __ldcg(const T* from) { return *from; }
__device__ inline void __nanosleep(unsigned) {}
namespace cooperative_groups {
template <class Group> __device__ float reduce(const Group& group, float value) { return group.shfl(value, 0); }
}
#endif
struct Limits { int warpSize; };
__global__ void k(half* h, half2* pair, float* x, int* n, Limits limits) {
  atomicAdd(h, h[1]);
  __stcg(pair, __hmax2(pair[1], pair[2]));
  __nanosleep(limits.warpSize);
  auto tile = cooperative_groups::tiled_partition<16>(cooperative_groups::this_thread_block());
  *x = reduce(tile, __shfl_xor_sync(0xffffffff, __ldcg(x), 1)) + __dp4a(n[0], n[1], n[2]) + CUDART_INF_F;
}
void go() { cudaStreamSynchronize(cudaStreamLegacy); }
"""


def test_what_only_nvcc_took_builds_and_means_the_same(each_rocm, project):
    table = extension(
        sources=["k.cu", "h.cpp", "b.cpp"],
        more='flags = ["-Ivendor"]\ndefines = ["MAJOR_VERSION=3", "DTYPE=__nv_bfloat16"]\ncxx-flags = ["-fopenmp"]',
    )
    project.configure(
        table,
        {"k.cu": ONLY_FOR_NVCC, "shared.cuh": SHARED, "h.cpp": HOST, "b.cpp": HOST_BF16, "vendor/both.h": KNOWS_HIP},
    )
    assert project.build("--archs", "gfx942 gfx1100").answer == 12


def test_a_projects_own_fallbacks_still_build(each_rocm, project):
    wheel = project.configure(extension(more='rocm.warps = "native"'), {"k.cu": OWN_FALLBACKS}).build()
    assert wheel.compiled == {"k.cu"}


@pytest.mark.any_rocm
def test_no_compat_leaves_the_names_out(rocm, project):
    source = "int __trap, umin;\ntypedef short nv_bfloat16;\n__global__ void k(int* x) { *x = __shfl(__popc(*x), 0); }"
    project.configure(extension(more='defines = ["HIPEXT_NO_COMPAT"]'), {"k.cu": source})
    assert project.build().compiled == {"k.cu"}


@pytest.mark.any_rocm
def test_warp_size_is_a_constant(rocm, project):
    source = f"""\
        {KERNEL}
        constexpr int lanes = warpSize;
        extern "C" int answer() {{ return lanes; }}
        """
    project.configure(extension(), {"k.cu": source})
    assert project.build().answer == 32
    assert project.build("--dialect", "hip").answer == 64
    assert "[warp-size-constant]" in project.fail("--dialect", "hip", "--archs", "gfx942 gfx1100")


# In the library's place, each product reports its compute type, and the sizes and counts that reached it.
_GEMM_LIBRARY = """\
#include <hipblas/hipblas.h>
#define START hipblasHandle_t, hipblasOperation_t, hipblasOperation_t, int m, int n, int k, const void*
#define END hipblasComputeType_t compute, hipblasGemmAlgo_t
#define MATRIX(pointer, ld) pointer, hipDataType, int ld
#define SEEN(more) return seen(compute, (((((m * 10 + n) * 10 + k) * 10 + a) * 10 + b) * 10 + c) * 10 + more)
extern "C" hipblasStatus_t seen(hipblasComputeType_t, int);
hipblasStatus_t hipblasGemmEx(START, MATRIX(const void*, a), MATRIX(const void*, b), const void*, MATRIX(void*, c),
                              END) { SEEN(0); }
hipblasStatus_t hipblasGemmBatchedEx(START, MATRIX(const void**, a), MATRIX(const void**, b), const void*,
                                     MATRIX(void**, c), int count, END) { SEEN(count); }
hipblasStatus_t hipblasGemmStridedBatchedEx(START, MATRIX(const void*, a), hipblasStride x, MATRIX(const void*, b),
                                            hipblasStride y, const void*, MATRIX(void*, c), hipblasStride z, int count,
                                            END) { SEEN((x == 10 && y == 20 && z == 30) * count); }
"""
_OLD_GEMM_CALLS = """\
#include <cublas_v2.h>
static cublasComputeType_t compute;
static int digits;
extern "C" cublasStatus_t seen(cublasComputeType_t type, int sizes) {
  compute = type, digits = sizes;
  return CUBLAS_STATUS_SUCCESS;
}
#define START nullptr, CUBLAS_OP_N, CUBLAS_OP_T, 1, 2, 3, nullptr
#define MATRIX(ld) nullptr, CUDA_R_16F, ld
extern "C" int answer() {
  const auto any = CUBLAS_GEMM_DEFAULT;
  auto gemm = [&](auto type) { return cublasGemmEx(START, MATRIX(4), MATRIX(5), nullptr, MATRIX(6), type, any); };
  int right = !gemm(CUDA_R_32F) && compute == CUBLAS_COMPUTE_32F && digits == 1234560;
  right += !gemm(CUDA_R_32I) && compute == CUBLAS_COMPUTE_32I;
  right += !gemm(CUBLAS_COMPUTE_64F) && compute == CUBLAS_COMPUTE_64F;
  right += gemm(CUDA_R_8I) == CUBLAS_STATUS_NOT_SUPPORTED;
  cublasGemmBatchedEx(START, MATRIX(4), MATRIX(5), nullptr, MATRIX(6), 7, CUDA_R_16F, any);
  right += compute == CUBLAS_COMPUTE_16F && digits == 1234567;
  cublasGemmStridedBatchedEx(START, MATRIX(4), 10, MATRIX(5), 20, nullptr, MATRIX(6), 30, 8, CUDA_C_64F, any);
  return right + (compute == CUBLAS_COMPUTE_64F && digits == 1234568);
}
"""


@pytest.mark.parametrize("source", ["gemm.cpp", "gemm.cu"])
def test_a_data_type_as_a_products_compute_type(rocm, project, tmp_path, source):
    (tmp_path / "blas.cpp").write_text(_GEMM_LIBRARY)
    flags = ["-fPIC", "-D__HIP_PLATFORM_AMD__", f"-I{os.environ['ROCM_HOME']}/include"]
    run("g++", *flags, "-c", "blas.cpp", cwd=tmp_path)
    table = extension(sources=[source], more=f'link-flags = ["{tmp_path}/blas.o"]')
    assert project.configure(table, {source: _OLD_GEMM_CALLS}).build().answer == 6


def test_cub_thrust_and_cublas(rocm, project):
    source = """\
        #include <cub/block/block_radix_sort.cuh>
        #include <cub/device/device_merge_sort.cuh>
        #include <cublas_v2.h>
        #include <cuda_fp16.h>
        #include <thrust/system/cuda/execution_policy.h>
        __global__ void k(int* x) {
          using Sort = cub::BlockRadixSort<int, 64, 1>;
          __shared__ Sort::TempStorage room;
          int item[1] = {x[threadIdx.x]};
          Sort(room).Sort(item);
          x[threadIdx.x] = item[0];
        }
        static_assert(sizeof(cub::DeviceMergeSort) && sizeof(thrust::cuda::par.on(nullptr)));
        using Status = decltype(cublasHgemm(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, (__half*)0, (__half*)0, 1,
                                            (__half*)0, 1, (__half*)0, (__half*)0, 1));
        constexpr auto algorithm = CUBLAS_GEMM_DFALT_TENSOR_OP;
        """
    assert project.configure(extension(), {"k.cu": source}).build().compiled == {"k.cu"}


@pytest.mark.any_rocm
def test_refusals_come_before_any_compile(rocm, project):
    masks = "__global__ void k(float* p) { *p = __shfl_down_sync(0xffffffff, *p, 16); }\nint n = C10_WARP_SIZE;"
    message = project.configure(extension(), {"k.cu": masks}).fail("--dialect", "hip")
    assert "rocm.warps" in message and "k.cu:1" in message and "k.cu:2" in message and "compiling" not in message


@pytest.mark.any_rocm
def test_ptx_in_a_template_is_put_to_the_compiler_first(rocm, project):
    files = {f"{name}.cu": f"__global__ void {name}() {{}}\n" + 9999 * " " for name in "abcd"}
    files["k.cu"] = (
        'template <int> __global__ void k() { asm("wgmma.fence.sync.aligned;"); }\ntemplate __global__ void k<1>();'
    )
    message = project.configure(extension(sources=["*.cu"]), files).fail("--jobs", "1")
    assert "k.cu:1:" in message and "[inline-ptx]" in message and "compiling" not in message


@pytest.mark.any_rocm
def test_a_finding_is_shown_only_where_it_is_the_cause(rocm, project):
    message = project.configure(extension(), {"k.cu": "#if NEVER\n#include <cuda/barrier>\n#endif\nint x = y;"}).fail()
    assert "undeclared identifier 'y'" in message and "nvidia-header" not in message and "Likely" not in message


@pytest.mark.any_rocm
def test_too_much_shared_memory_names_the_limit_and_the_target(rocm, project):
    source = """\
        #include <hipext/wave.h>
        __global__ void k(float* x) {
          __shared__ float per_wave[1024 / hipext::wave_size][520];
          per_wave[threadIdx.x / hipext::wave_size][threadIdx.x % 520] = x[threadIdx.x];
          __syncthreads();
          x[0] = per_wave[int(x[1])][int(x[2])];
        }
        """
    cause = project.configure(extension(), {"k.cu": source}).fail("--archs", "gfx942 gfx1100").partition("Likely")[2]
    assert "66560 bytes" in cause and "gfx1100 allows a block 65536" in cause and "rocm.archs" in cause
