"""How to compile and link against a torch, in that torch's own words."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hipext._cache import remembered
from hipext._errors import HipextError
from hipext._machine.torch_install import Torch
from hipext._system.files import hash_file
from hipext._system.process import last_line, probe, script_command
from hipext._variables import RUN_VARIABLE

# hipext chooses the targets, the module's name and the host compiler, and always builds with -fPIC.
_OURS = ("-gencode", "--offload-arch", "-fno-gpu-rdc", "-DTORCH_EXTENSION_NAME", "--compiler-options", "-fPIC")


@dataclass(frozen=True)
class Recipe:
    host_flags: tuple[str, ...]
    device_flags: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    library_dirs: tuple[Path, ...]
    libraries: tuple[str, ...]
    targets: str
    """What torch itself was built for."""


def _ask(torch: Torch, toolkit_root: Path | None) -> Any:
    with tempfile.TemporaryDirectory(prefix="hipext-ask-") as empty:
        home = str(toolkit_root or empty)
        # Under `hipext run` too, it is torch's own builder that must answer.
        environ = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
        environ |= {RUN_VARIABLE: "", "CUDA_HOME": home, "ROCM_HOME": home, "TORCH_DONT_CHECK_COMPILER_ABI": "1"}
        environ |= {"TORCH_CUDA_ARCH_LIST": "8.0", "PYTORCH_ROCM_ARCH": "gfx90a"}
        script = Path(__file__).with_name("ask_torch.py")
        result = probe([*script_command(script), *torch.site_folders], environ=environ, cwd=empty)
    if result.returncode:
        raise HipextError(
            f"the torch in {torch.folder} cannot say how to build against it: {last_line(result.stderr)}\n"
            'Check that `python -c "import torch.utils.cpp_extension"` works in its environment.'
        )
    return json.loads(last_line(result.stdout))


def torch_recipe(torch: Torch, backend: str, toolkit_root: Path | None) -> Recipe:
    """Only torch's own part, and from its own folder: one answer serves every toolkit and every copy of a release."""
    builder = torch.folder / "utils" / "cpp_extension.py"
    key = [torch.identity, builder.is_file() and hash_file(builder)]
    answer = remembered("torch", key, lambda: _ask(torch, toolkit_root))
    host = answer["cpu" if backend == "cpu" else "host"]

    def theirs(flags: list[str]) -> tuple[str, ...]:
        return tuple(flag for flag in flags if not flag.strip("'").startswith(_OURS))

    def inside_torch(role: str) -> tuple[Path, ...]:
        # Whatever a CPU extension gets is torch's; a GPU extension adds only the toolkit and `THH`.
        own = answer["cpu"][role]
        folders = (folder for folder in host[role] if folder in own or folder.endswith("THH"))
        # conda's headers lie above torch's folder, and a build reaches that folder through a link.
        paths = (torch.folder / os.path.relpath(folder, answer["folder"]) for folder in folders)
        return tuple(Path(os.path.normpath(path)) for path in paths)

    return Recipe(
        host_flags=theirs(host["flags"]),
        device_flags=theirs(answer["device"]["flags"]) if backend != "cpu" else (),
        include_dirs=inside_torch("include_dirs"),
        library_dirs=inside_torch("library_dirs"),
        libraries=tuple(host["libraries"]),
        targets=answer["targets"],
    )
