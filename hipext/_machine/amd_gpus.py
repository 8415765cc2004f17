"""The AMD GPUs that a program started here would see, by the rules of ROCm's own runtime."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipext._archs.rocm import AMD
from hipext._archs.target import Target, sort_targets
from hipext._errors import HipextError
from hipext._machine.rocm_toolkit import wheel_folders
from hipext._machine.torch_install import Torch
from hipext._system.process import probe, script_command

_NODES = "sys/class/kfd/kfd/topology/nodes"
_RUNTIME_SECONDS, _TORCH_SECONDS = 20, 60
_ASK_TORCH = """
import sys
sys.path[:0] = sys.argv[1:]
import torch
for device in range(torch.cuda.device_count()):
    print(torch.cuda.get_device_properties(device).gcnArchName)
"""


@dataclass(frozen=True)
class _Gpu:
    processor: str
    unique_id: str = ""
    """As `rocminfo` shows it: `GPU-` and 16 hexadecimal digits."""


def _processor(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _overridden(processor: str, node: int | None, environ: Mapping[str, str]) -> str:
    for variable in (f"HSA_OVERRIDE_GFX_VERSION_{node}", "HSA_OVERRIDE_GFX_VERSION"):
        if override := environ.get(variable, "").strip():
            numbers = re.fullmatch(r"([6-9]|[1-9]\d)\.(\d)\.(\d|1[0-5])", override, re.ASCII)
            if not numbers:
                raise HipextError(f"{variable} must look like 10.3.0, not {override!r}.")
            return _processor(*map(int, numbers.groups()))
    return processor


def _readable_nodes(system: Path) -> Iterator[dict[str, int]]:
    """The properties of each CPU and GPU that the kernel's driver lists."""
    files = (system / _NODES).glob("[0-9]*/properties")
    for file in sorted(files, key=lambda file: int(file.parent.name)):
        try:
            text = file.read_text(encoding="utf-8")
        except OSError:  # A scheduler or a container gave this GPU to another job.
            continue
        yield {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", text, re.MULTILINE)}


def _driver_gpus(environ: Mapping[str, str], system: Path) -> Iterator[_Gpu]:
    def has_device_file(node: dict[str, int]) -> bool:
        return os.path.exists(system / f"dev/dri/renderD{node.get('drm_render_minor')}")

    nodes = list(_readable_nodes(system))
    # A rootless container can read every node, and has device files only for the GPUs that it was given.
    if any(map(has_device_file, nodes)):
        nodes = [node for node in nodes if has_device_file(node) or not node.get("simd_count")]
    for number, node in enumerate(nodes):
        if node.get("simd_count"):
            version = node.get("gfx_target_version", 0)
            processor = _processor(version // 10000, version // 100 % 100, version % 100)
            yield _Gpu(_overridden(processor, number, environ), f"GPU-{node.get('unique_id', 0):016x}")


def _visible(gpus: list[_Gpu], choice: str | None) -> list[_Gpu]:
    """`choice` lists indexes or the starts of unique ids. The first word that names no one GPU ends it."""
    if choice is None:
        return gpus
    chosen = []
    for word in map(str.strip, choice.upper().split(",")):
        if word.startswith("GPU-"):
            named = [gpu for gpu in gpus if gpu.unique_id.upper().startswith(word)]
        else:
            named = [gpu for index, gpu in enumerate(gpus) if word == str(index)]
        if len(named) != 1:
            break
        chosen += named
    return chosen


def _visible_to_hip(gpus: list[_Gpu], environ: Mapping[str, str]) -> list[_Gpu]:
    return _visible(gpus, environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES")))


def _runtime_gpus(environ: Mapping[str, str], torch: Torch | None) -> list[_Gpu]:
    """Asks in a child process, which keeps the runtime out of this one. It applies its own variables."""
    folders = [torch.folder / "lib", *wheel_folders(torch, "lib")] if torch else []
    bundled = [library for folder in folders for library in sorted(folder.glob("libhsa-runtime64.so*"))]
    library = bundled[0] if bundled else "libhsa-runtime64.so.1"
    script = script_command(Path(__file__).with_name("ask_hsa.py"))
    answer = probe([*script, library], environ=environ, seconds=_RUNTIME_SECONDS)
    if gpus := re.findall(r"^(gfx\w+) (\S*)$", answer.stdout, re.MULTILINE):
        return _visible_to_hip([_Gpu(*gpu) for gpu in gpus], environ)
    if not torch or not torch.hip:
        return []
    answer = probe([sys.executable, "-c", _ASK_TORCH, *torch.site_folders], environ=environ, seconds=_TORCH_SECONDS)
    return [_Gpu(processor) for processor in re.findall(r"^gfx\w+", answer.stdout, re.MULTILINE)]


def amd_gpus(environ: Mapping[str, str], torch: Torch | None = None, system: Path = Path("/")) -> tuple[Target, ...]:
    # The two ROCM_BOOTSTRAP variables are those of AMD's own installers.
    if environ.get("ROCM_BOOTSTRAP_DISABLE_DETECTION") == "1":
        return ()
    forced = environ.get("ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "").replace(",", " ").split()
    if forced or os.path.isdir(system / _NODES):
        gpus = [_Gpu(_overridden(name, None, environ)) for name in forced] or list(_driver_gpus(environ, system))
        gpus = _visible_to_hip(_visible(gpus, environ.get("ROCR_VISIBLE_DEVICES")), environ)
    elif os.path.exists(system / "dev/dxg"):  # WSL reaches the GPU through Windows, and has no such driver.
        gpus = _runtime_gpus(environ, torch)
    else:
        return ()
    return sort_targets(filter(None, (AMD.parse_target(gpu.processor) for gpu in gpus)))
