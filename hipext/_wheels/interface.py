"""What a wheel's extensions offer, and where two builds of one project differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hipext._binary.summary import Binary
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._machine.torch_install import Torch
from hipext._system.process import last_line, probe, script_command
from hipext._wheels.contents import Contents


def read_interface(folder: Path, binaries: Mapping[str, Binary], torch: Torch) -> Any:
    modules = {}
    for file, binary in binaries.items():
        name = file.partition(".")[0].replace("/", ".")
        modules[name] = [file, name.rpartition(".")[2] in binary.initialisers]
    report, script = folder / "hipext-interface.json", Path(__file__).with_name("list_interface.py")
    result = probe([*script_command(script), report, folder, json.dumps(modules), *torch.site_folders], cwd=folder)
    if result.returncode:
        raise HipextError(f"it does not load beside torch {torch.version}: {last_line(result.stderr)}")
    return json.loads(report.read_bytes())


def _driver_stub(binaries: Mapping[str, Binary], host: Host) -> str | None:
    if not any("libcuda.so.1" in binary.libraries for binary in binaries.values()) or not host.toolkit:
        return None
    stubs = (folder / "stubs" / "libcuda.so" for folder in host.toolkit.library_dirs)
    return next((str(stub) for stub in stubs if stub.is_file()), None)


def import_wheel(contents: Contents, guards: Sequence[str], host: Host) -> list[str]:
    """Imports the packages of an unpacked wheel of hipext's, which have those guards. Returns its extensions."""
    assert contents.manifest
    extensions = [record.name for record in contents.manifest.extensions]
    request = {
        "guards": [guard.removesuffix(".py").replace("/", ".") for guard in guards],
        "extensions": extensions,
        "driver": _driver_stub(contents.binaries, host),
    }
    command = script_command(Path(__file__).with_name("import_wheel.py"))
    result = probe([*command, contents.folder, json.dumps(request), *host.torch.site_folders], cwd=contents.folder)
    if result.returncode:
        cause = result.stderr.strip().replace(f"{contents.folder}/", "") or f"Python ended with {result.returncode}"
        raise HipextError(f"it cannot be imported beside torch {host.torch.version}:\n{cause}")
    return extensions


def _read_report(path: Path) -> dict[str, dict[str, list[str]]]:
    try:
        [report] = json.loads(path.read_bytes())["wheels"]
        return {name: {**parts["operators"], **parts["functions"]} for name, parts in report["interface"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise HipextError(f"{path} is not the output of `hipext inspect --load --json` for one wheel.") from None


def differences(first: Path, second: Path) -> Iterator[dict[str, Any]]:
    """Within the extensions that both wheels hold. `null` stands for a missing operator or function."""
    left, right = _read_report(first), _read_report(second)
    for extension in sorted(left.keys() & right.keys()):
        for name in sorted(left[extension].keys() | right[extension].keys()):
            if (ours := left[extension].get(name)) != (theirs := right[extension].get(name)):
                yield {"extension": extension, "name": name, "first": ours, "second": theirs}
