import sys
import venv

import pytest
from packaging.specifiers import SpecifierSet

from hipext._errors import HipextError
from hipext._machine import torch_search
from hipext._machine.resources import usable_cores, usable_memory
from tests.support import Project, stub_torch

GB = 2**30


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": str(8 * GB),
            "sys/fs/cgroup/pod/memory.stat": f"anon {GB}\nfile {5 * GB}\n",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": str(7 * GB),
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits(tmp_path, files):
    Project(tmp_path).write({"proc/meminfo": "MemAvailable: 500000000 kB\n", **files})
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == (7 * GB, 1)


class TestFindingTorch:
    @pytest.fixture
    def environment(self, tmp_path):
        def make(name, version=None):
            venv.create(tmp_path / name)
            if version:
                stub_torch(next((tmp_path / name).glob("lib/*/site-packages")), version)
            return tmp_path / name

        return make

    @pytest.fixture
    def find(self, environment, monkeypatch):
        """As from a front end's temporary environment."""
        build = environment("build-env")
        monkeypatch.setattr(torch_search, "find_spec", lambda name: None)
        monkeypatch.setattr(sys, "executable", str(build / "bin/python"))
        monkeypatch.setattr(sys, "prefix", str(build))

        def call(setting=None, dependency="", **environ):
            variables = {"PWD": str(build.parent), **{name: str(value) for name, value in environ.items()}}
            return torch_search.find_torch(setting and str(setting), variables, "demo", SpecifierSet(dependency))

        return call

    def test_the_setting_in_all_its_forms(self, find, environment):
        prefix = environment("mine", "2.9.0")
        site = next(prefix.glob("lib/*/site-packages"))
        assert {find(form).folder for form in (prefix, prefix / "bin/python", site, site / "torch")} == {site / "torch"}
        with pytest.raises(HipextError, match="not a Python, an environment or a torch folder"):
            find(prefix / "absent")

    def test_the_order_of_guesses(self, find, environment):
        active, path, conda = (
            environment("active", "2.1.0"),
            environment("path", "2.2.0"),
            environment("conda", "2.3.0"),
        )
        environment(".venv", "2.4.0")
        found = [
            find(VIRTUAL_ENV=active, PATH=path / "bin"),
            find(VIRTUAL_ENV=sys.prefix, PATH=path / "bin", CONDA_PREFIX=conda),
            find(CONDA_PREFIX=conda),
            find(),
        ]
        assert [torch.version for torch in found] == ["2.1.0", "2.2.0", "2.3.0", "2.4.0"]
        assert [torch.origin.startswith("a guess") for torch in found] == [False, True, True, True]

    def test_pips_default_isolation_does_not_guess(self, find, environment):
        with pytest.raises(HipextError, match=r"(?s)found no torch.*no-build-isolation-package.*match-runtime"):
            find(PIP_BUILD_TRACKER="x", VIRTUAL_ENV=environment("active", "2.1.0"))

    def test_a_torch_of_another_python_does_not_count(self, find, environment):
        prefix = environment("old", "2.1.0")
        (next(prefix.glob("lib/*/site-packages")) / "torch/_C.cpython-38-x86_64-linux-gnu.so").touch()
        with pytest.raises(HipextError, match="for another Python"):
            find(VIRTUAL_ENV=prefix)

    def test_a_torch_that_is_about_to_be_replaced(self, find, environment):
        with pytest.raises(HipextError, match="about to replace"):
            find(dependency=">=2.10", VIRTUAL_ENV=environment("active", "2.9.1+rocm6.4"))
