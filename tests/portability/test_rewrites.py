"""The rewrites, on text alone."""

import pytest

from hipext._compile.hipify import hipify
from hipext._machine.torch_install import read_torch
from hipext._translate.edits import Context
from hipext._translate.rewrite import rewrite
from tests.rig.rocm_torch import TORCH

CU = Context(".cu")
CHANGED = [
    ("k << <1, 2 >> > (x);", "k <<< 1, 2 >>>  (x);"),
    ("k<T><< \n <a<b<c>>(), 2>>\n>(x);", "k<T><<< \n a<b<c>>(), 2>>>\n(x);"),
    ("template <class T> T& max(T& a, T &b) {}", "template <class T> T& HIPEXT_OWN_TEMPLATE max(T& a, T &b) {}"),
    ("k<<<{a, b}, {2, 3}, f(1, {0})>>>(x, {});", "k<<<dim3{a, b}, dim3{2, 3}, f(1, {0})>>>(x, {});"),
    ("k<<<f(1, {0}),\n {n}>>>();", "k<<<f(1, {0}),\n dim3{n}>>>();"),
    ("#define ONCE #pragma unroll 1 // why", '#define ONCE _Pragma("unroll 1") // why'),
    ("cudaFree(p); // cudaFree", "hipFree(p); // cudaFree"),
    ('m.def("cudaFree", cudaFree);', 'm.def("cudaFree", hipFree);'),
    ('dlsym(library, "cudaFree ");', 'dlsym(library, "hipFree ");'),
    ("#  include <ATen/cuda/CUDAContext.h>", "#include <ATen/hip/HIPContext.h>"),
    ('#include "device_launch_parameters.h" // why', "#include <hip/hip_runtime.h> // why"),
    ('#include "cuda_fp16.h"', '#include "hip/hip_fp16.h"'),
    ("#include <cub/device/device_segmented_sort.cuh>", "#include <hipext/compat/cub.h>"),
    ("#include <cuda_fp8.h>\n__nv_fp8_e4m3 x;", "#include <hipext/compat/fp8.h>\n__nv_fp8_e4m3 x;"),
    ("using namespace cub; cub::DeviceMergeSort x;", "using namespace hipcub; hipcub::DeviceMergeSort x;"),
    ("return ::cub::Sum(::warpSize);", "return ::hipcub::Sum(::__hipext_warpSize);"),
    ("p.warpSize + q->warpSize + warpSize", "p.warpSize + q->warpSize + __hipext_warpSize"),
    ("a > warpSize ? b :warpSize", "a > __hipext_warpSize ? b :__hipext_warpSize"),
    ("#if CUDA_VERSION > 1\nreturn CUDART_VERSION;", "#if HIPEXT_CUDA_VERSION > 1\nreturn HIPEXT_REPORTED_VERSION;"),
    ("cublasSgemm_v2(cudaStreamPerThread, cuCabsf);", "hipblasSgemm(hipStreamPerThread, hipCabsf);"),
    (
        'AT_DISPATCH_ALL_TYPES_AND(kHalf, x.type(), "k", f(y.type(), z));',
        'AT_DISPATCH_ALL_TYPES_AND(kHalf, x.scalar_type(), "k", f(y.type(), z));',
    ),
    (
        "#if defined(__CUDACC__) || defined(__HIPCC__)\n#endif\n#ifdef __CUDACC__",
        "#if defined(__HIPCC__) || defined(__HIPCC__)\n#endif\n#ifdef __HIPCC__",
    ),
]
UNCHANGED = [
    "std::exp(z) + std::pow(a, b) + cuda::std::min(a, b) + mystd::max(a, b)",
    "int MAJOR_VERSION, PATCH_LEVEL; HIP_CHECK(mixed_utils::f(GpuAtomics));",
    'const char* text = "k << <1, 2 >> > (x) __shfl_sync"; /* warpSize */',
    "friend ostream& operator<< <T>(ostream&, const A<B<C<T> > > (&x));",
    "at::cuda::cub::inclusive_scan(x); at::cuda::cub::BlockLoad y;",
    "#if defined(__CUDACC__)\n#elif defined(__HIP__)\n#endif",
    "#ifdef __CUDACC__\n#define MY_CUDACC\n#endif\n#ifdef __HIPCC__\n#define MY_HIPCC\n#endif",
    "struct Box { template <class T> T min(T a, T b); }; template <class T> T Box::min(T a, T b) {}",
    "template <class T> T Box<T>::max(T a, T b) { return max(a, b); }",
    "template <int a, int b> struct Size : Number<2 * max(a, b)> {};",
    "#undef __CUDA_NO_HALF_OPERATORS__",
]
IN_CONTEXT = [
    (Context(".cu", own_includes=("cuda.h", "my/vector_types.h")), '#include "cuda.h"\n#include <my/vector_types.h>'),
    (Context(".cu", own_names=("warpSize", "cuCabsf", "AT_CHECK")), "warpSize + cuCabsf(z); AT_CHECK(x);"),
    (Context(".cu", has_compat=False), "__shfl_sync(m, warpSize, std::min(a, b));"),
    (Context(".cu", has_libhipcxx=True), "#include <cuda/std/limits>"),
    (Context(".h", has_profile=True), "#ifndef __VECTOR_TYPES_H__\n#define __VECTOR_TYPES_H__\n#endif"),
    (Context(".cpp"), "std::min(a, b)"),
]
WITH_CUB, AS_CUDA = Context(".cu", uses_cub=True), Context(".cu", has_profile=True)
CASES = [
    (WITH_CUB, "cub::WarpReduce<Pair<A, B>> x;", "hipcub::__hipext_cub_WarpReduce<Pair<A, B>> x;"),
    (
        WITH_CUB,
        "cuda::std::tuple<A&, B&> operator()(K& k) { return cuda::std::tie(k.a, k.b); } cuda::std::tuple<A&> t;",
        "::rocprim::tuple<A&, B&> operator()(K& k) { return ::rocprim::tie(k.a, k.b); } cuda::std::tuple<A&> t;",
    ),
    (WITH_CUB, "cuda::std::tuple<A, B&> operator()(K& k);", "cuda::std::tuple<A, B&> operator()(K& k);"),
    (AS_CUDA, "#ifdef __DRIVER_TYPES_H__\n#endif", "#ifdef HIP_INCLUDE_HIP_DRIVER_TYPES_H\n#endif"),
    (
        AS_CUDA,
        "#undef __CUDA_NO_HALF2_OPERATORS__\n#define __CUDA_NO_HALF_CONVERSIONS__",
        "#undef __HIP_NO_HALF_OPERATORS__\n#define __HIP_NO_HALF_CONVERSIONS__ 1",
    ),
    *((CU, *pair) for pair in CHANGED),
    *((CU, text, text) for text in UNCHANGED),
    *((context, text, text) for context, text in IN_CONTEXT),
]


@pytest.fixture(scope="module")
def translated():
    rewritten = [rewrite(f"\n{text}\n", context) for context, text, _ in CASES]
    named = [(case[0].suffix, one.for_hipify) for case, one in zip(CASES, rewritten, strict=True)]
    results = hipify(named, read_torch(TORCH))
    return [one.completed(result) for one, result in zip(rewritten, results, strict=True)]


@pytest.mark.parametrize("index", range(len(CASES)), ids=[text[:40] for _, text, _ in CASES])
def test_translation(translated, index):
    assert translated[index] == f"\n{CASES[index][2]}\n"
