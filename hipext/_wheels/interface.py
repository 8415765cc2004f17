"""What a wheel's extensions offer, and where two builds of one project differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hipext._binary.summary import Binary
from hipext._binary.trial_import import Conditions, trial_import
from hipext._errors import HipextError
from hipext._machine.facts import Host
from hipext._machine.torch_install import Torch
from hipext._wheels.contents import Contents


def read_interface(folder: Path, binaries: Mapping[str, Binary], torch: Torch) -> dict[str, Any]:
    names = {file: file.partition(".")[0].replace("/", ".") for file in binaries}
    items = [
        (folder / file, name if name.rpartition(".")[2] in binaries[file].initialisers else "")
        for file, name in names.items()
    ]
    conditions = Conditions([folder, *torch.site_folders], lists_interface=True, must_exit_cleanly=True)
    results = trial_import(items, conditions)
    if failed := next((one for one in results if one.failure), None):
        raise HipextError(f"it does not load beside torch {torch.version}: {failed.failure}")
    return {name: one.interface for name, one in zip(names.values(), results, strict=True)}


def _driver_stub(binaries: Mapping[str, Binary], host: Host) -> str | None:
    if not any("libcuda.so.1" in binary.libraries for binary in binaries.values()) or not host.toolkit:
        return None
    stubs = (folder / "stubs" / "libcuda.so" for folder in host.toolkit.library_dirs)
    return next((str(stub) for stub in stubs if stub.is_file()), None)


def import_wheel(contents: Contents, guards: Sequence[str], host: Host) -> list[str]:
    """Imports the packages of an unpacked wheel of hipext's, which have those guards. Returns its extensions."""
    assert contents.manifest
    extensions = [record.name for record in contents.manifest.extensions]
    conditions = Conditions(
        [contents.folder, *host.torch.site_folders],
        guards=[guard.removesuffix(".py").replace("/", ".") for guard in guards],
        driver_stub=_driver_stub(contents.binaries, host),
        must_exit_cleanly=True,
    )
    results = trial_import([(None, name) for name in [*conditions.guards, *extensions]], conditions)
    if failed := next((one for one in results if one.failure), None):
        cause = (failed.traceback or failed.failure).replace(f"{contents.folder}/", "")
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
