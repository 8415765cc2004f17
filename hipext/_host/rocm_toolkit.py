"""Finding the ROCm that fits torch."""

import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hipext._host.process import last_line, probe
from hipext._host.toolkit import Toolkit, ToolkitError, existing, newest_first
from hipext._host.torch_install import Torch, dotted, release_of

_HIP_VERSION = "include/hip/hip_version.h"
_CORE, _DEVEL = "_rocm_sdk_core", "_rocm_sdk_devel"
# Where the LLVM tree lies below a prefix: AMD's packages, Fedora's, Debian's, and builds from source.
_LLVM_FOLDERS = ["llvm", "lib/llvm", "lib64/rocm/llvm", "lib/llvm-*", "."]
_BITCODE_FOLDERS = ["amdgcn/bitcode", "lib/clang/*/lib/amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode"]
_PREFIXES = ["opt/rocm", "opt/rocm*", "opt/rocm/core*", "usr/local/rocm*", "usr/local", "usr"]


def wheel_folders(torch: Torch, kind: str) -> tuple[Path, ...]:
    """The `lib` folders of the pip SDK beside torch, which hold the runtime that torch loads."""
    sites = torch.site_folders if kind == "lib" else []
    return existing(folder for site in sites for folder in sorted(site.glob("_rocm_sdk_[cl]*/lib")))


def _candidates(torch: Torch, environ: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    for variable in ("ROCM_HOME", "ROCM_PATH"):
        if environ.get(variable):
            yield Path(environ[variable]).expanduser().absolute(), variable
            return
    for site in dict.fromkeys([*torch.site_folders, *map(Path, filter(None, sys.path))]):
        yield from ((folder, "the pip SDK") for folder in site.glob(_CORE))
    for program in ("amdclang++", "hipcc", "hipconfig", "rocminfo"):
        if found := shutil.which(program, path=environ.get("PATH", "")):
            above = Path(found).resolve().parents
            yield from ((root, "PATH") for root in list(above)[1:4] if (root / _HIP_VERSION).exists())
    usual = [root for pattern in _PREFIXES for root in newest_first(Path("/"), pattern)]
    conda = [Path(environ["CONDA_PREFIX"])] if environ.get("CONDA_PREFIX") else []
    yield from ((root, "the usual prefixes") for root in conda + usual if (root / _HIP_VERSION).exists())


def _compiler(roots: list[Path], environ: Mapping[str, str]) -> tuple[Path, Path | None] | None:
    """A clang and its device libraries. A distribution has several clangs, and libraries for one of them."""
    folders = [folder for root in roots for pattern in _LLVM_FOLDERS for folder in _matching(root, pattern)]
    if environ.get("HIP_CLANG_PATH"):
        folders = [Path(environ["HIP_CLANG_PATH"]).absolute().parent]
    programs = (folder / "bin" / name for folder in folders for name in ("clang++", "amdclang++"))
    clangs = [clang for clang in programs if clang.exists()]
    if environ.get("HIP_DEVICE_LIB_PATH") and clangs:
        return clangs[0], Path(environ["HIP_DEVICE_LIB_PATH"]).absolute()
    for clang in clangs:
        for pattern in _BITCODE_FOLDERS:
            if own := newest_first(clang.parent.parent, pattern):
                return clang, own[0]
    shared = [
        folder
        for root in roots
        for pattern in ("", "lib*/", "lib/*/")
        for folder in root.glob(f"{pattern}amdgcn/bitcode")
    ]
    return (clangs[0], shared[0] if shared else None) if clangs else None


def _matching(root: Path, pattern: str) -> list[Path]:
    return newest_first(root, pattern) if "*" in pattern else [root / pattern]


def _macro_version(header: Path, prefix: str) -> str | None:
    text = header.read_text(encoding="utf-8", errors="replace") if header.is_file() else ""
    numbers = re.findall(rf"#define {prefix}_VERSION_(?:MAJOR|MINOR|PATCH)\s+(\d+)", text)
    return ".".join(numbers) if len(numbers) == 3 else None


def _rocm_version(root: Path) -> str | None:
    info = root / ".info" / "version"
    stated = re.match(r"\d+(\.\d+)+", info.read_text(encoding="utf-8") if info.is_file() else "")
    return stated[0] if stated else _macro_version(root / "include/rocm-core/rocm_version.h", "ROCM")


def _examine(root: Path, origin: str, environ: Mapping[str, str]) -> Toolkit:
    roots = [root]
    if root.name in (_CORE, _DEVEL):
        root = root.with_name(_DEVEL)
        roots = [root, root.with_name(_CORE)]
        if not (root / _HIP_VERSION).exists():
            raise ToolkitError(
                f"{roots[1]} ({origin}) has no development headers yet. Install `rocm[devel]` from the index "
                "that your torch came from, then run `rocm-sdk init`"
            )
    hip = _macro_version(root / _HIP_VERSION, "HIP")
    if not hip:
        raise ToolkitError(f"{root} ({origin}) has no {_HIP_VERSION}")
    found = _compiler(roots, environ)
    if not found:
        raise ToolkitError(f"{root} ({origin}) has HIP's headers and no clang++")
    clang, bitcode = found
    listing = probe([clang, "--target=amdgcn-amd-amdhsa", "--print-supported-cpus"])
    text = listing.stdout + listing.stderr
    accepted = re.findall(r"^\s+(gfx\S+)$", text, re.MULTILINE)
    if not accepted:
        raise ToolkitError(f"{clang} ({origin}) cannot compile for AMD GPUs: {last_line(text)}")
    multiarch = f"lib/{sysconfig.get_config_var('MULTIARCH') or ''}"
    return Toolkit(
        root=root,
        compiler=clang,
        version=_rocm_version(root) or dotted(release_of(hip)),
        identity=f"HIP {hip}, {text.splitlines()[0]}",
        origin=origin,
        accepted=frozenset(accepted),
        include_dirs=existing([root / "include"]),
        library_dirs=existing(home / name for home in roots for name in ("lib", "lib64", multiarch)),
        hip=release_of(hip),
        device_libraries=bitcode,
    )


def find_rocm(torch: Torch, environ: Mapping[str, str]) -> Toolkit:
    assert torch.hip and torch.toolkit_version
    wanted = release_of(torch.hip)
    rejected: list[str] = []
    for root, origin in _candidates(torch, environ):
        try:
            toolkit = _examine(root, origin, environ)
        except ToolkitError as problem:
            rejected.append(str(problem))
            continue
        if toolkit.hip == wanted:
            return toolkit
        found = f"{root} ({origin}) has HIP {dotted(toolkit.hip)}"
        if toolkit.hip[0] == wanted[0]:
            return replace(
                toolkit,
                notices=(
                    f"{found} and torch was built with {dotted(wanted)}. A minor difference usually works; "
                    "set ROCM_HOME to choose another toolkit.",
                ),
            )
        rejected.append(found)
    release = dotted(release_of(torch.toolkit_version))
    raise ToolkitError(
        f"no ROCm fits the torch in {torch.folder}, which was built with ROCm {release} (HIP {dotted(wanted)}).\n"
        + "".join(f"  {reason}\n" for reason in dict.fromkeys(rejected))
        + f"Install AMD's rocm-hip-sdk package of ROCm {release}, or `rocm[devel]` from the index that your torch "
        "came from and run `rocm-sdk init`. For a prefix of your own, set ROCM_HOME."
    )
