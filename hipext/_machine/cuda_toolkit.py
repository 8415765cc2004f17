"""Finding the nvcc that fits torch."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hipext._machine.toolkit import Toolkit, ToolkitError, existing, named_path, newest_first
from hipext._machine.torch_install import Torch, dotted, release_of
from hipext._system.process import last_line, probe

_FIRST_WITH_COMPILER_WHEELS = (13, 0)


def wheel_folders(torch: Torch, kind: str) -> tuple[Path, ...]:
    """The `include` or `lib` folders of NVIDIA's wheels beside torch. A small toolkit lacks cuSPARSE's."""
    major = release_of(torch.cuda or "0.0")[0]
    folders = existing(
        folder
        for site in torch.site_folders
        for folder in sorted(site.glob(f"nvidia/*/{kind}"))
        if not re.fullmatch(r"cu\d+", folder.parent.name) or folder.parent.name == f"cu{major}"
    )
    # An outer environment's copy of the same wheels would only change the commands, and so miss a compiler cache.
    first_with: dict[tuple[str, str], Path] = {}
    for folder in folders:
        for entry in folder.iterdir():
            first_with.setdefault((folder.parent.name, entry.name), folder)
    return tuple(dict.fromkeys(first_with.values()))


def _candidates(torch: Torch, environ: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if environ.get(name)), None)
    # A variable that is set rules out every other toolkit of the system; wheels belong to this torch.
    if variable:
        yield named_path(environ[variable]) / "bin" / "nvcc", variable
    else:
        if on_path := shutil.which("nvcc", path=environ.get("PATH", "")):
            yield Path(on_path).absolute(), "PATH"
        conda = [environ.get("CONDA_PREFIX"), sys.prefix]
        yield from ((nvcc, "conda") for prefix in conda if prefix for nvcc in Path(prefix).glob("bin/nvcc"))
    for site in dict.fromkeys([*map(Path, filter(None, sys.path)), *torch.site_folders]):
        yield from ((nvcc, "NVIDIA's wheels") for nvcc in newest_first(site, "nvidia/cu*/bin/nvcc"))
    if not variable:
        usual = [f"usr/local/cuda-{torch.cuda}", "usr/local/cuda", "usr/local/cuda-*", "opt/cuda"]
        for pattern in usual:
            yield from ((nvcc, "the usual prefixes") for nvcc in newest_first(Path("/"), f"{pattern}/bin/nvcc"))


def _examine(nvcc: Path, origin: str) -> Toolkit:
    if not nvcc.exists():
        raise ToolkitError(f"{nvcc} ({origin}) does not exist")
    nvcc = nvcc.resolve()  # nvcc looks for its parts beside the name that it was called by.
    about = probe([nvcc, "--version"])
    version = re.search(r"release (\d+\.\d+), V(\S+)", about.stdout)
    if not version:
        raise ToolkitError(f"{nvcc} ({origin}) does not run: {last_line(about.stderr)}")
    # The program on PATH may be a wrapper, and conda and the distributions move the headers: ask it.
    dry_run = probe([nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null"]).stderr
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    root = Path(profile.get("_HERE_", nvcc.parent)).parent
    homes = [root / profile.get("_TARGET_DIR_", ""), root]
    return Toolkit(
        root=root,
        compiler=nvcc,
        version=version[1],
        identity=f"nvcc {version[2]}",
        origin=origin,
        accepted=frozenset(probe([nvcc, "--list-gpu-code"]).stdout.split()),
        include_dirs=existing((home / name).resolve() for home in homes for name in ("include", "include/cccl")),
        library_dirs=existing((home / name).resolve() for home in homes for name in ("lib64", "lib")),
    )


def find_cuda(torch: Torch, environ: Mapping[str, str]) -> Toolkit:
    assert torch.cuda
    wanted = release_of(torch.cuda)
    rejected: list[str] = []
    for nvcc, origin in _candidates(torch, environ):
        try:
            toolkit = _examine(nvcc, origin)
        except ToolkitError as problem:
            rejected.append(str(problem))
            continue
        if toolkit.release[0] != wanted[0]:
            rejected.append(f"{nvcc} ({origin}) is CUDA {toolkit.version}")
            continue
        notices = [f"{reason}, so {nvcc} is used." for reason in rejected]
        if toolkit.release != wanted:
            notices.append(
                f"{nvcc} is CUDA {toolkit.version} and torch was built with {torch.cuda}. A minor difference "
                "usually works; set CUDA_HOME to choose another toolkit."
            )
        named = environ.get("CUDNN_HOME") or environ.get("CUDNN_PATH")
        cudnn = [named_path(named)] if named else []
        return replace(
            toolkit,
            notices=tuple(notices),
            include_dirs=toolkit.include_dirs + existing(home / "include" for home in cudnn),
            library_dirs=toolkit.library_dirs + existing(home / name for home in cudnn for name in ("lib64", "lib")),
        )
    wheels = f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={dotted(wanted)}.*"
    has_wheels = wanted >= _FIRST_WITH_COMPILER_WHEELS
    cure = (
        f"Run `pip install '{wheels}'`"
        if has_wheels
        else f"Run `conda install -c conda-forge cuda-nvcc cuda-version={dotted(wanted)}`"
    )
    raise ToolkitError(
        f"no nvcc fits the torch in {torch.folder}, which was built with CUDA {torch.cuda}.\n"
        + "".join(f"  {reason}\n" for reason in dict.fromkeys(rejected))
        + f"{cure}, or install NVIDIA's cuda-toolkit-{wanted[0]}-{wanted[1]} package and set CUDA_HOME to it.",
        (wheels,) if has_wheels else (),
    )
