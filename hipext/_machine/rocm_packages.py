"""What to install when ROCm, or one of its headers, is missing."""

from importlib import metadata
from pathlib import Path

from packaging.version import Version

from hipext._archs.target import Release
from hipext._machine.toolkit import Toolkit
from hipext._machine.torch_install import dotted

SDK_CORE, SDK_DEVEL = "_rocm_sdk_core", "_rocm_sdk_devel"
# From here on ROCm is built by AMD's TheRock, which publishes wheels and has new names for its system packages.
_FIRST_WITH_WHEELS = (7, 9)
# The first folder of a header's name, and the library whose development package holds it.
_LIBRARIES = {"thrust": "rocthrust"} | {
    name: name
    for name in [
        *("hipblas", "hipblas-common", "hipblaslt", "hipcub", "hipfft", "hiprand", "hipsolver", "hipsparse"),
        *("rccl", "rocblas", "rocfft", "rocprim", "rocrand", "rocsolver", "rocsparse", "rocwmma"),
    ]
}
_ATEN_INCLUDES = [
    "thrust/complex.h",
    *(f"{name}/{name}.h" for name in ("hipsparse", "hipblas", "hipblaslt", "hipsolver")),
]
_ALSO_IN_SDK_DEVEL = ("hip/std/", "hipsparselt/", "hsa/", "miopen/", "rocm-core/")


def _wheel_index(version: Version, family: str | None = None) -> str:
    """AMD's index that has this version. PyTorch's own index has no `rocm-sdk-devel`.

    Older releases stay where they were first published. Some have an index for each `family` of GPUs.
    """
    release = version.release[:2]
    path = f"whl/{family}" if family else "whl-multi-arch"
    if version.is_devrelease:
        stream = "dev"
    elif version.pre and version.pre[0] == "a":
        if release < (10, 1):
            return f"https://rocm.nightlies.amd.com/{f'v2/{family}' if family else path}/"
        stream = "nightly"
    elif version.pre:
        if release < (10, 1):
            return f"https://rocm.prereleases.amd.com/{path}/"
        stream = "rc"
    else:
        if release < (10, 0):
            return f"https://repo.amd.com/rocm/{path}/"
        stream = "stable"
    return f"https://{stream}.repo.amd.com/rocm/whl-next/"


def _installed_version(site: Path, name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name, path=[str(site)])), None)


def sdk_index(site: Path, version: str) -> str:
    """That of the SDK whose wheels are installed there."""
    libraries = sorted(site.glob("_rocm_sdk_libraries_gfx*"))
    family = libraries[0].name.removeprefix("_rocm_sdk_libraries_").replace("_", "-") if libraries else None
    return _wheel_index(Version(version), family)


def _sdk_devel_cure(core: Toolkit) -> str:
    site = core.root.parent
    if _installed_version(site, "rocm-sdk-devel"):
        return "`rocm[devel]` is installed and not yet unpacked: run `rocm-sdk init`."
    # The installed version of `rocm` keeps pip from replacing any of what torch was installed with.
    version = _installed_version(site, "rocm") or _installed_version(site, "rocm-sdk-core") or core.version
    return f"Run `pip install --index-url {sdk_index(site, version)} 'rocm[devel]=={version}'`, then `rocm-sdk init`."


def header_cure(toolkit: Toolkit, header: str) -> str | None:
    """How to get a header of one of ROCm's libraries. `None` for any other header."""
    library = _LIBRARIES.get(header.partition("/")[0])
    if toolkit.root.name == SDK_CORE and (library or header.startswith(_ALSO_IN_SDK_DEVEL)):
        return (
            f"{header} is not in the core of AMD's pip SDK, which is all that torch brings. {_sdk_devel_cure(toolkit)}"
        )
    if not library or toolkit.root.name == SDK_DEVEL:
        return None
    whole = "amdrocm-core-sdk" if toolkit.release >= _FIRST_WITH_WHEELS else "rocm-hip-sdk"
    return (
        f"{header} is part of {library}, which the ROCm in {toolkit.root} lacks. Install lib{library}-dev "
        f"(Debian, Ubuntu), {library}-devel (Fedora), {library} (Arch) or {whole} (AMD's own packages)."
    )


def aten_headers_cure(toolkit: Toolkit) -> str | None:
    """How to get the first header that ATen's own include and this ROCm lacks. `None` when it has them all."""
    for header in _ATEN_INCLUDES:
        if not any((folder / header).exists() for folder in toolkit.include_dirs):
            return header_cure(toolkit, header)
    return None


def toolkit_cure(release: Release) -> str:
    """How to get this release of ROCm."""
    if release < _FIRST_WITH_WHEELS:
        return (
            f"Install ROCm {dotted(release)}: rocm-hip-sdk from AMD's repository for that release, which for Debian "
            f"and Ubuntu is https://repo.radeon.com/rocm/apt/{dotted(release)}. A distribution's own packages serve "
            f"only if they have HIP {release[0]}."
        )
    index = _wheel_index(Version(dotted(release)))
    return (
        f"Run `pip install --index-url {index} 'rocm[devel]=={dotted(release)}.*'`, then "
        f"`rocm-sdk init`. Or install AMD's amdrocm-core-sdk package of ROCm {dotted(release)}."
    )
