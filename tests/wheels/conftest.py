import json
import shutil
from dataclasses import dataclass

import pytest
from filelock import FileLock
from wheel.wheelfile import WheelFile

from tests.rig import cuda
from tests.support import Project, Wheel, need


@dataclass
class Release:
    wheel: Wheel

    def altered(self, folder, manifest=None, members=None, name=None):
        """A sound wheel with other contents. `manifest` changes the parsed manifest in place."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / self.wheel.path.name
        with WheelFile(self.wheel.path) as old, WheelFile(path, "w") as new:
            contents = {member: old.read(member) for member in old.namelist() if not member.endswith("RECORD")}
            for member, data in contents.items():
                if manifest and member.endswith("hipext.json"):
                    manifest(document := json.loads(data))
                    data = json.dumps(document).encode()
                for suffix, change in (members or {}).items():
                    data = change(data) if member.endswith(suffix) else data
                if data is not None:
                    new.writestr(member, data)
        return path.rename(folder / name) if name else path


@pytest.fixture(scope="session")
def release(shared):
    """The `twins` project's CUDA wheel, for 8.0 and 9.0."""
    folder = shared / "release"
    with FileLock(shared / "release.lock"):
        if not folder.exists():
            wheel = Project(shared / "release-source").fixture("twins").build(CUDA_HOME=need(cuda.toolkit))
            shutil.copytree(wheel.path.parent, folder)
    return Release(Wheel(next(folder.glob("*.whl"))))
