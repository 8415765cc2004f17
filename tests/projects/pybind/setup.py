"""A build as people write it for nvcc, with only the import changed."""

from pathlib import Path

from setuptools import Extension, setup

from hipext import BuildExtension, CUDAExtension

nvcc = ["-O3", "-std=c++17", "--use_fast_math", "--threads", "4", "-U__CUDA_NO_HALF_OPERATORS__"]
nvcc += ["-gencode", "arch=compute_80,code=sm_80", "-gencode", "arch=compute_90,code=sm_90"]

setup(
    name="legacy",
    version="2.0",
    ext_modules=[
        CUDAExtension(
            "legacy_ops",
            ["csrc/bindings.cpp", "csrc/add.cu"],
            include_dirs=[Path(__file__).parent / "csrc", "a/folder/that/is/gone"],
            extra_compile_args={"cxx": ["-O1", "-std=c++17"], "nvcc": nvcc},
        ),
        Extension("legacy_plain", ["csrc/plain.c"]),
    ],
    cmdclass={"build_ext": BuildExtension},
)
