"""Writing `_hipext.py`, and applying its rule at build time."""

import pprint
import re
from dataclasses import asdict
from pathlib import Path

from hipext._archs.rocm import GENERIC_MEMBERS
from hipext._host.torch_install import Torch
from hipext._wheels import guard
from hipext._wheels.labels import file_name_of
from hipext._wheels.manifest import Manifest

FILE_NAME = "_hipext.py"


def guard_source(manifest: Manifest, project: str) -> bytes:
    targets = {target.partition(":")[0] for extension in manifest.extensions for target in extension.archs}
    generics = {name: list(members) for name, members in GENERIC_MEMBERS.items() if name in targets}
    facts = pprint.pformat({**asdict(manifest), "distribution": file_name_of(project), "generics": generics}, width=110)
    template = Path(guard.__file__).read_text(encoding="utf-8")
    return re.sub(r"(?m)^(_BUILD: .*? = ).*$", lambda line: line[1] + facts, template, count=1).encode()


def torch_mismatch(manifest: Manifest, torch: Torch) -> str | None:
    """What the guard would say at import, had the wheel been installed beside this torch."""
    here = {"version": torch.version, "git_version": torch.git_version, "cuda": torch.cuda, "hip": torch.hip}
    for extension in manifest.extensions:
        if problem := guard._mismatch(asdict(manifest), extension.stable_abi, here, torch.cxx11_abi):
            return f"it was built for {guard._describe(asdict(manifest.torch))}, not {guard._describe(here)}: {problem}"
    return None
