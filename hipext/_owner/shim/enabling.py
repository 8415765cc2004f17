"""The one `.pth` file that puts every Python of an environment under the shim."""

import os
import site
import sysconfig
from pathlib import Path

from hipext._errors import HipextError
from hipext._system.files import replacing

# It sorts late, since an editable hipext is found through another such file.
_NAME = "zz-hipext-enable.pth"
_HEADER = "# Written by `hipext enable`. `hipext disable` removes it.\n"
_LINE = (
    "import importlib.util, os, sys; spec = importlib.util.find_spec('hipext'); spec and spec.origin and "
    "sys.path.insert(0, os.path.join(os.path.dirname(spec.origin), '_owner', 'shim', 'startup'))\n"
)


def _places() -> list[Path]:
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder, _NAME) for folder in [sysconfig.get_path("purelib"), *users]]


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEADER.encode())


def enable() -> Path:
    path = next((path for path in _places() if os.access(path.parent, os.W_OK)), None)
    if not path:
        raise HipextError(f"you cannot write to {_places()[0].parent}. Run this as its owner, or use `hipext run`.")
    if os.path.lexists(path) and not _is_ours(path):
        raise HipextError(f"{path} is not hipext's. Move it away.")
    with replacing(path) as temporary:
        temporary.write_text(_HEADER + _LINE, encoding="utf-8")
    return path


def disable() -> list[Path]:
    paths = list(filter(_is_ours, _places()))
    for path in paths:
        path.unlink()
    return paths
