# Written by hipext at build time. Do not edit or commit it.
"""What this package's extensions were built for, and a checked way to load them.

It needs only torch and the standard library, and importing it touches no GPU.
"""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

__all__ = ["backend", "built", "has_code", "load", "require_code", "skipped"]

_BUILD: dict[str, Any] = {"backend": "", "extensions": [], "skipped": []}


def _short(name: str) -> str:
    return name.removeprefix(f"{__package__}.")


backend: str = _BUILD["backend"]
"""`cuda`, `rocm` or `cpu`. torch calls the device `cuda` on both vendors."""
built: dict[str, list[str]] = {_short(record["name"]): record["archs"] for record in _BUILD["extensions"]}
"""Each extension that was built, with its targets."""
skipped: dict[str, str] = {_short(record["name"]): record["reason"] for record in _BUILD["skipped"]}
"""Each extension that was not, with the reason."""


def _numbers(version: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version or "")[:2]]


def _describe(torch: Mapping[str, Any]) -> str:
    runtime = f"HIP {torch['hip']}" if torch["hip"] else f"CUDA {torch['cuda']}" if torch["cuda"] else "CPU"
    return f"torch {torch['version']} ({runtime})"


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


def _rebuild(variable: str = "") -> str:
    name = _BUILD["distribution"]
    return (
        f"  pip: pip cache remove {name}; {variable}pip install --force-reinstall --no-deps --no-cache-dir SOURCE\n"
        f"  uv:  uv cache clean {name}; {variable}uv sync --reinstall-package {name}"
    )


def _record(name: str) -> dict[str, Any] | None:
    if _short(name) not in built and _short(name) not in skipped:
        raise ValueError(f"{__package__} has no extension {name!r}. It has: {', '.join([*built, *skipped])}.")
    return next((record for record in _BUILD["extensions"] if _short(record["name"]) == _short(name)), None)


def load(name: str) -> ModuleType:
    """Import an extension, or raise an `ImportError` that says why it cannot work and what to do."""
    import torch

    record = _record(name)
    if record is None:
        raise ImportError(f"{__package__}: {name} was not built: {skipped[_short(name)]}")
    here = {field: getattr(torch.version, field, None) for field in ("cuda", "hip", "git_version")}
    here["version"] = torch.version.__version__
    problem = _mismatch(_BUILD, record["stable_abi"], here, torch.compiled_with_cxx11_abi())
    if problem and os.environ.get("HIPEXT_SKIP_GUARD") != "1":
        raise ImportError(
            f"{record['name']} was built for {_describe(_BUILD['torch'])}, and {_describe(here)} is installed: "
            f"{problem}.\nInstallers reuse a cached wheel after torch changes. Clear it and build again:\n{_rebuild()}"
        )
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
    if backend == "rocm":
        return any(_rocm_runs(target, gpu, _BUILD["generics"]) for target in record["archs"])
    toolkit = _numbers((_BUILD["toolkit"] or {}).get("version"))
    return any(_cuda_runs(target, gpu, toolkit) for target in record["archs"])


def require_code(name: str, device: Any = None) -> None:
    """Raise a `RuntimeError` with the cure, where a launch would only say "no kernel image"."""
    if has_code(name, device):
        return
    if _short(name) in skipped:
        raise RuntimeError(f"{__package__}: {name} was not built: {skipped[_short(name)]}")
    gpu, targets = _gpu(device), ", ".join(built[_short(name)]) or "no GPU"
    if gpu is None:
        raise RuntimeError(f"{__package__}: {name} was built for {targets}, and the device is not a usable GPU.")
    raise RuntimeError(
        f"{__package__}: {name} has no code for this GPU ({gpu}). It was built for {targets}. "
        f"Build it for this one:\n{_rebuild(f'HIPEXT_ARCHS={gpu} ')}"
    )
