# Written by hipext at build time. Do not edit or commit it.
"""What this package's extensions were built for, and a checked way to load them.

It needs only torch and the standard library, and importing it touches no GPU.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

__all__ = ["backend", "built", "has_code", "load", "require_code", "skipped"]

# A wheel holds one build, or several after `hipext merge`. Each of those lists its own binaries under "modules".
_WHEEL: dict[str, Any] = {"merged": False, "builds": [{"backend": "", "extensions": [], "skipped": []}]}

backend: str
"""`cuda`, `rocm` or `cpu`. torch calls the device `cuda` on both vendors."""
built: dict[str, list[str]]
"""Each extension that was built, with its targets."""
skipped: dict[str, str]
"""Each extension that was not, with the reason."""


def _short(name: str) -> str:
    return name.removeprefix(f"{__package__}.")


def _numbers(version: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version or "")[:2]]


def _describe(torch: Mapping[str, Any]) -> str:
    runtime = f"HIP {torch['hip']}" if torch["hip"] else f"CUDA {torch['cuda']}" if torch["cuda"] else "CPU"
    return f"torch {torch['version']} ({runtime})"


def _backend_of(torch: Mapping[str, Any]) -> str:
    return "rocm" if torch["hip"] else "cuda" if torch["cuda"] else "cpu"


def _mismatch(build: Mapping[str, Any], stable_abi: str | None, here: Mapping[str, Any], cxx11: bool) -> str | None:
    """Why an extension of that build cannot be loaded beside this torch."""
    theirs = build["torch"]
    if build["backend"] != "cpu":
        runtime = "hip" if build["backend"] == "rocm" else "cuda"
        if _numbers(theirs[runtime])[:1] != _numbers(here[runtime])[:1]:
            return "the GPU runtimes differ"
    if stable_abi:
        return f"it needs torch {stable_abi} or later" if _numbers(here["version"]) < _numbers(stable_abi) else None
    if build["abi"]["cxx11"] != cxx11:
        return "their C++ ABIs differ"
    if _numbers(theirs["version"]) != _numbers(here["version"]):
        return "torch's ABI changes with each minor version"
    release = r"\d+\.\d+\.\d+\+(cpu|cu\d+|rocm\d+(\.\d+)+)"
    both_released = all(re.fullmatch(release, torch["version"]) for torch in (theirs, here))
    if not both_released and any(theirs[field] != here[field] for field in ("version", "git_version")):
        return "a nightly, vendor or source build of torch shares its ABI with no other"
    return None


def _installed_torch() -> tuple[dict[str, Any], bool]:
    """Its versions, and whether it has the new C++ ABI."""
    import torch

    here = {field: getattr(torch.version, field, None) for field in ("cuda", "hip", "git_version")}
    return {**here, "version": torch.version.__version__}, torch.compiled_with_cxx11_abi()


def _rebuild(variable: str = "") -> str:
    name = _WHEEL["distribution"]
    if _WHEEL["merged"]:
        source = f"--no-deps --no-cache-dir --no-binary {name} {name}=={_WHEEL['version']}"
        return (
            f"  pip: {variable}pip install --force-reinstall {source}\n"
            f"  uv:  {variable}uv pip install --reinstall {source}"
        )
    return (
        f"  pip: pip cache remove {name}; {variable}pip install --force-reinstall --no-deps --no-cache-dir SOURCE\n"
        f"  uv:  uv cache clean {name}; {variable}uv sync --reinstall-package {name}"
    )


def _mismatches(build: Mapping[str, Any], here: Mapping[str, Any], cxx11: bool) -> list[str | None]:
    """One answer for each extension of the build."""
    floors = [record["stable_abi"] for record in build["extensions"]] or [None]
    return [_mismatch(build, floor, here, cxx11) for floor in floors]


def _distance(build: Mapping[str, Any], here: Mapping[str, Any], cxx11: bool) -> tuple[Any, ...]:
    """Least for the best build. Beside CUDA 13.2 the order is 13.2, 13.0, 13.4: older code runs on a newer runtime."""
    theirs = build["torch"]
    runtime, ours = (_numbers(torch["hip"] or torch["cuda"]) for torch in (theirs, here))
    gap = [abs(first - second) for first, second in zip(runtime, ours, strict=False)]
    mismatched = sum(map(bool, _mismatches(build, here, cxx11)))
    return mismatched, runtime > ours, gap, theirs["version"] != here["version"]


def _best(builds: list[dict[str, Any]], here: Mapping[str, Any], cxx11: bool) -> dict[str, Any] | None:
    """Where there are GPU builds, a GPU torch never gets the CPU's unasked: that would hide the missing kernels."""
    wanted = _backend_of(here)
    if os.environ.get("HIPEXT_BACKEND") == "cpu" or all(build["backend"] == "cpu" for build in builds):
        wanted = "cpu"
    candidates = [build for build in builds if build["backend"] == wanted]
    if os.environ.get("HIPEXT_SKIP_GUARD") != "1":
        candidates = [build for build in candidates if None in _mismatches(build, here, cxx11)]
    return min(candidates, key=lambda build: _distance(build, here, cxx11), default=None)


def _holdings(builds: list[dict[str, Any]], here: Mapping[str, Any], cxx11: bool) -> str:
    """Each build, and why it is not the one for this torch."""
    lines = []
    for build in builds:
        problem = next(filter(None, _mismatches(build, here, cxx11)), None)
        if not problem:
            problem = "HIPEXT_BACKEND=cpu " + ("chooses it" if build["backend"] == "cpu" else "rules it out")
        lines.append(f"\n  {build['label']}, built for {_describe(build['torch'])}: {problem}")
    return "".join(lines)


def _no_fit() -> str:
    here, cxx11 = _installed_torch()
    return (
        f"{_WHEEL['distribution']} {_WHEEL['version']} has no build for {_describe(here)}. It holds:"
        f"{_holdings(_WHEEL['builds'], here, cxx11)}\n"
        f"Install one of those torches, or build it from source for yours:\n{_rebuild()}"
    )


@cache
def _build() -> dict[str, Any]:
    """The build in use. If none of a merged wheel's fits, it is one that skipped every extension."""
    builds: list[dict[str, Any]] = _WHEEL["builds"]
    if not _WHEEL["merged"]:
        return builds[0]
    here, cxx11 = _installed_torch()
    if best := _best(builds, here, cxx11):
        return best
    names = {record["name"] for build in builds for record in build["extensions"] + build["skipped"]}
    return {
        "backend": _backend_of(here),
        "extensions": [],
        "skipped": [{"name": name, "reason": _no_fit()} for name in sorted(names)],
        "modules": None,
    }


@cache
def _facts() -> dict[str, Any]:
    build = _build()
    return {
        "backend": build["backend"],
        "built": {_short(record["name"]): record["archs"] for record in build["extensions"]},
        "skipped": {_short(record["name"]): record["reason"] for record in build["skipped"]},
    }


def __getattr__(name: str) -> Any:
    """A merged wheel learns these from torch, which is imported only when they are first asked for."""
    if name in ("backend", "built", "skipped"):
        return _facts()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _record(name: str) -> dict[str, Any] | None:
    names = [*_facts()["built"], *_facts()["skipped"]]
    if _short(name) not in names:
        raise ValueError(f"{__package__} has no extension {name!r}. It has: {', '.join(names)}.")
    return next((record for record in _build()["extensions"] if _short(record["name"]) == _short(name)), None)


def _not_built(name: str) -> str:
    return f"{__package__}: {name} was not built: {_facts()['skipped'][_short(name)]}"


def _check_torch(record: Mapping[str, Any]) -> None:
    here, cxx11 = _installed_torch()
    problem = _mismatch(_build(), record["stable_abi"], here, cxx11)
    if not problem or os.environ.get("HIPEXT_SKIP_GUARD") == "1":
        return
    if _WHEEL["merged"]:
        raise ImportError(f"{record['name']} cannot be loaded: {_no_fit()}")
    raise ImportError(
        f"{record['name']} was built for {_describe(_build()['torch'])}, and {_describe(here)} is installed: "
        f"{problem}.\nInstallers reuse a cached wheel after torch changes. Clear it and build again:\n{_rebuild()}"
    )


def load(name: str) -> ModuleType:
    """Import an extension, or raise an `ImportError` that says why it cannot work and what to do."""
    record = _record(name)
    if record is None:
        raise ImportError(_not_built(name))
    _check_torch(record)
    return importlib.import_module(record["name"])


def _cuda_runs(target: str, gpu: str, toolkit: list[int]) -> bool:
    code, device, suffix = _numbers(target), _numbers(gpu), target.removesuffix("+PTX").lstrip("0123456789.")
    if device <= code or suffix == "a":
        return device == code
    if target.endswith("+PTX") and not suffix:
        return True
    tegra = gpu in ("5.3", "6.2", "7.2", "8.8", "10.1", "11.0") or (gpu == "8.7" and toolkit < [13, 2])
    return device[0] == code[0] and not tegra


def _rocm_runs(target: str, gpu: str, generics: Mapping[str, list[str]]) -> bool:
    (processor, *features), (device, *modes) = target.split(":"), gpu.split(":")
    opposites = {feature[:-1] + ("-" if feature.endswith("+") else "+") for feature in features}
    return device in generics.get(processor, [processor]) and opposites.isdisjoint(modes)


def _gpu(device: Any) -> str | None:
    """`None` for a device that is no GPU."""
    import torch

    if device is not None and not isinstance(device, int) and torch.device(device).type != "cuda":
        return None
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(torch.cuda.current_device() if device is None else device)
    return str(properties.gcnArchName) if torch.version.hip else f"{properties.major}.{properties.minor}"


def has_code(name: str, device: Any = None) -> bool:
    """Whether the extension was built and has kernels for a GPU: by default the current one."""
    record = _record(name)
    if not record or not record["archs"] or not (gpu := _gpu(device)):
        return False
    if _build()["backend"] == "rocm":
        return any(_rocm_runs(target, gpu, _WHEEL["generics"]) for target in record["archs"])
    toolkit = _numbers((_build()["toolkit"] or {}).get("version"))
    return any(_cuda_runs(target, gpu, toolkit) for target in record["archs"])


def require_code(name: str, device: Any = None) -> None:
    """Raise a `RuntimeError` with the cure, where a launch would only say "no kernel image"."""
    if has_code(name, device):
        return
    if not (record := _record(name)):
        raise RuntimeError(_not_built(name))
    gpu, targets = _gpu(device), ", ".join(record["archs"]) or "no GPU"
    if gpu is None:
        raise RuntimeError(f"{__package__}: {name} was built for {targets}, and the device is not a usable GPU.")
    raise RuntimeError(
        f"{__package__}: {name} has no code for this GPU ({gpu}). It was built for {targets}. "
        f"Build it for this one:\n{_rebuild(f'HIPEXT_ARCHS={gpu} ')}"
    )


class _Finder:
    """Leads `import package._C` to the chosen build's binary, whose file Python would not look for."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not any(name in build["modules"] for build in _WHEEL["builds"]):
            return None
        if _build()["modules"] is None:
            raise ImportError(_no_fit(), name=name)
        if name not in _build()["modules"]:
            return None
        for record in _build()["extensions"]:
            if record["name"] == name:
                _check_torch(record)
        site = Path(__file__).parents[__name__.count(".")]
        return importlib.util.spec_from_file_location(name, site / _build()["modules"][name])


def _join_imports() -> None:
    sys.meta_path.insert(0, _Finder)
    # Some packages ask their own folder, with `PathFinder.find_spec("_C", [folder])`.
    folder: Any = sys.path_importer_cache.get(os.path.dirname(__file__))
    if folder:
        usual = folder.find_spec
        folder.find_spec = lambda name, target=None: _Finder.find_spec(f"{__package__}.{name}") or usual(name, target)


def _become_extension() -> None:
    """An extension outside any package has no `__init__.py` to run first, so this file is installed in its name."""
    spec = _Finder.find_spec(__name__)
    if not spec or not spec.loader:
        raise ModuleNotFoundError(f"{__name__} was not built for {_build()['label']}", name=__name__)
    del sys.modules[__name__]
    sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if not _WHEEL["merged"]:
    globals().update(_facts())
elif __name__.endswith("._hipext"):
    _join_imports()
else:
    _become_extension()
