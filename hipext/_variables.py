"""The ecosystem's environment variables, by what they decide. A warm `load` imports this, so it imports nothing."""

TARGET_VARIABLES = {
    "cuda": ("TORCH_CUDA_ARCH_LIST",),
    "rocm": ("PYTORCH_ROCM_ARCH", "GPU_ARCHS", "HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"),
}
"""In order of precedence."""

RUN_VARIABLE = "HIPEXT_RUN"
"""Set under `hipext run`, to the folders from which any Python can import hipext. Empty, it turns the shim off."""

OWN_CALL_VARIABLE = "HIPEXT_RUN_OWN_CALL"
"""Set for an installer that hipext itself starts, which then runs as it is. Its children do not get it."""

HELD_BACK_VARIABLE = "HIPEXT_RUN_HELD_BACK"
"""Set by `hipext install`. An editable build puts a binary that would replace another below this folder."""

FLAG_VARIABLES = ("CXXFLAGS", "CFLAGS", "CPPFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
SEARCH_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LIBRARY_PATH")
COMPILER_VARIABLES = (
    *FLAG_VARIABLES,
    *("CC", "CXX", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS"),
)
_TOOLKIT_VARIABLES = (
    *(f"{toolkit}_{suffix}" for toolkit in ("CUDA", "CUDNN", "ROCM") for suffix in ("HOME", "PATH")),
    *("HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "CONDA_PREFIX"),
)

BINARY_VARIABLES = (
    *(name for names in TARGET_VARIABLES.values() for name in names),
    *COMPILER_VARIABLES,
    *_TOOLKIT_VARIABLES,
    *("LDFLAGS", "LIBRARY_PATH", "SOURCE_DATE_EPOCH", "HIPEXT_ARCHS", "HIPEXT_BACKEND", "HIPEXT_DEBUG"),
    *("HIPEXT_DIALECT", "HIPEXT_WARPS", "HIPEXT_ALLOW_UNPORTABLE"),
)
"""All that can change what a build makes."""
