"""The ecosystem's environment variables, by what they decide. A warm `load` imports this, so it imports nothing."""

TARGET_VARIABLES = {
    "cuda": ("TORCH_CUDA_ARCH_LIST",),
    "rocm": ("PYTORCH_ROCM_ARCH", "GPU_ARCHS", "HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"),
}
"""In order of precedence."""

FLAG_VARIABLES = ("CXXFLAGS", "CFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
COMPILER_VARIABLES = (*FLAG_VARIABLES, "CC", "CXX", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH")
_TOOLKIT_VARIABLES = (
    *(f"{toolkit}_{suffix}" for toolkit in ("CUDA", "CUDNN", "ROCM") for suffix in ("HOME", "PATH")),
    *("HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "CONDA_PREFIX"),
)

BINARY_VARIABLES = (
    *(name for names in TARGET_VARIABLES.values() for name in names),
    *COMPILER_VARIABLES,
    *_TOOLKIT_VARIABLES,
    *("LDFLAGS", "LIBRARY_PATH", "HIPEXT_ARCHS", "HIPEXT_BACKEND", "HIPEXT_DEBUG"),
)
"""All that can change what a build makes."""
