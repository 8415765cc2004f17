"""`hipext merge`: what it writes, what it refuses, and which binary an import then gets."""

import ast
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest

from hipext._wheels.builds import read_builds
from hipext._wheels.merge import advice
from hipext._wheels.merge.first_import import with_guard_first
from tests.fuzz import both_outcomes, mutations
from tests.support import Wheel, hipext
from tests.wheels.samples import MACHINE, TAGS, importable_torch, module, run_beside, sample_wheel

CUDA, ROCM, CPU = "2.14.1+cu130", "2.14.1+rocm7.2", "2.14.1+cpu"
WHICH = "import ops._C; print(ops._C.built_for)"


@pytest.fixture
def sample(tmp_path):
    return partial(sample_wheel, tmp_path)


@pytest.fixture
def merge(cli, tmp_path):
    def call(*words):
        report = cli("merge", *words, "--out", tmp_path / "merged")
        assert "error" not in report, report["error"]
        return Wheel(Path(report["wheel"]), "\n".join(report["notices"]))

    return call


@pytest.fixture
def refusal(cli, tmp_path):
    def call(*wheels):
        error = cli("merge", *wheels, "--out", tmp_path / "refused")["error"]
        assert not list(tmp_path.glob("refused/*"))
        return error

    return call


class TestTheChoice:
    def test_each_torch_gets_its_nearest_build(self, sample, merge):
        nightly = "2.14.0.dev20260701+cu130"
        built = [CUDA, ROCM, CPU, nightly, "2.14.1+cu126", "2.14.1+cu134", "2.14.1+rocm7.14", "2.13.0+cu130"]
        site = merge(*map(sample, built)).unpack()
        expected = {torch: torch for torch in built} | {
            "2.14.0+cu132": CUDA,
            "2.14.1+cu124": "2.14.1+cu126",
            "2.13.0+cu134": "2.13.0+cu130",
            "2.14.1+rocm7.1": ROCM,
            "2.14.1+rocm10.0": "2.14.1+rocm7.14",
        }
        assert {torch: run_beside(torch, site, WHICH) for torch in expected} == expected

    def test_the_stable_abi_serves_later_torches(self, sample, merge):
        site = merge(sample(CUDA, stable="2.10"), sample(ROCM, stable="2.10")).unpack()
        assert run_beside("2.19.0.dev20280101+cu135", site, WHICH) == CUDA
        assert "it needs torch 2.10 or later" in run_beside("2.9.1+cu130", site, WHICH, fails=True)

    @pytest.mark.parametrize(
        "code",
        [
            WHICH,
            "from ops import _C",
            "from ops import _hipext; _hipext.load('_C')",
            "import importlib.util; importlib.util.find_spec('ops._C').origin",
        ],
    )
    def test_with_none_the_message_lists_the_builds_and_the_cure(self, sample, merge, code):
        said = run_beside("2.14.1+cu128", merge(*map(sample, [CUDA, ROCM, CPU])).unpack(), code, fails=True)
        assert "ImportError: " in said
        assert "ops 1.0 has no build for torch 2.14.1+cu128 (CUDA 12.8)" in said
        assert "cu130.torch2.14, built for torch 2.14.1+cu130 (CUDA 13.0): the GPU runtimes differ" in said
        assert "cpu.torch2.14, built for torch 2.14.1+cpu (CPU): HIPEXT_BACKEND=cpu chooses it" in said
        assert "pip install --force-reinstall --no-deps --no-cache-dir --no-binary ops ops==1.0" in said

    def test_a_gpu_torch_gets_the_cpu_build_only_if_asked_or_if_there_is_no_other(self, sample, merge):
        site = merge(sample(CUDA), sample(CPU)).unpack()
        assert run_beside(ROCM, site, "from ops import _hipext as h; print(h.built, *h.skipped)") == "{} _C"
        assert run_beside(ROCM, site, WHICH, HIPEXT_BACKEND="cpu") == CPU
        assert run_beside(ROCM, merge(sample(CPU), sample("2.13.0+cpu")).unpack(), WHICH) == CPU

    def test_the_guard_can_be_skipped(self, sample, merge):
        site = merge(sample(CUDA), sample(ROCM)).unpack()
        assert run_beside("2.15.0+rocm7.2", site, WHICH, HIPEXT_SKIP_GUARD="1") == ROCM

    def test_an_extension_that_the_chosen_build_skipped(self, sample, merge):
        skipped = [{"name": "ops._fast", "reason": "it is for cuda only"}]
        site = merge(sample(CUDA, extensions=["ops._C", "ops._fast"]), sample(ROCM, skipped=skipped)).unpack()
        code = (
            "import importlib.util; from ops._hipext import *\n"
            "print(backend, *built, skipped, bool(importlib.util.find_spec('ops._fast')))"
        )
        assert run_beside(CUDA, site, code) == "cuda _C _fast {} True"
        assert run_beside(ROCM, site, code) == "rocm _C {'_fast': 'it is for cuda only'} False"

    def test_importing_the_package_needs_no_torch(self, sample, merge):
        site = merge(sample(CUDA), sample(ROCM)).unpack()
        assert run_beside(None, site, "import ops; print(ops.__name__)") == "ops"
        assert "No module named 'torch'" in run_beside(None, site, WHICH, fails=True)


class TestWaysToFindTheBinary:
    @pytest.mark.parametrize(
        "init",
        [
            "import importlib.util\norigin = importlib.util.find_spec('ops._C').origin",
            "import importlib.machinery as m\norigin = m.PathFinder().find_spec('_C', __path__).origin",
            '"""Doc."""\nfrom __future__ import annotations\nfrom ._C import __file__ as origin',
            "try:\n    from . import _C\nexcept ImportError:\n    _C = None\norigin = _C.__file__",
        ],
    )
    def test_from_the_packages_own_init(self, sample, merge, init):
        site = merge(*(sample(torch, files={"ops/__init__.py": init}) for torch in (CUDA, ROCM))).unpack()
        for torch in (CUDA, ROCM):
            origin = Path(run_beside(torch, site, "import ops; print(ops.origin)"))
            assert (origin.parent, origin.read_bytes()) == (site / "ops", module("_C", torch))

    def test_outside_any_package(self, sample, merge):
        names = ["ops_native", "ops.inner._C", "space.deep._C"]
        files = {"ops/inner/__init__.py": ""}
        site = merge(*(sample(torch, extensions=names, files=files) for torch in (CUDA, ROCM))).unpack()
        for name in names:
            assert run_beside(ROCM, site, f"import {name} as m; print(m.built_for)") == ROCM
        code = "import ops, importlib.util; print(importlib.util.find_spec('ops_native').origin)"
        assert Path(run_beside(CUDA, site, code)).read_bytes() == module("ops_native", CUDA)

    def test_a_module_that_another_builder_compiled_in_each_job(self, sample, merge):
        def files(torch):
            return {"ops/_cython.abi3.so": module("_cython", torch), "ops/_same.abi3.so": module("_same", "all")}

        merged = merge(*(sample(torch, files=files(torch)) for torch in (CUDA, ROCM)))
        assert "ops/_same.abi3.so" in merged.names()
        code = "from ops import _cython, _same; print(_cython.built_for, _same.built_for)"
        assert run_beside(ROCM, merged.unpack(), code) == f"{ROCM} all"

    def test_a_search_by_file_name_gets_a_notice(self, sample, merge):
        files = {"ops/find.py": 'next(Path(__file__).parent.glob("_C*.so"))'}
        assert "ops/find.py may look for a binary" in merge(*(sample(t, files=files) for t in (CUDA, ROCM))).log

    @pytest.mark.parametrize(
        "source",
        [
            b"",
            b"# no line break",
            b"\xef\xbb\xbfx = 1\r\n",
            b"#!/bin/sh\n# coding: latin-1\n\n@staticmethod\ndef f(): '\xe9'\n",
            b"\n# coding: latin-1\nx = '\xe9'\n",
            b"# coding: latin-1\n'''\xe9\xe9'''; x = (\n1)  # note\n",
            b'"""Doc.\r\n"""\r\nfrom __future__ import (\r\n annotations)\r\nimport ops.other\r\nfrom . import _hipext',
        ],
    )
    def test_an_init_as_people_save_it_only_gains_the_import(self, source):
        before, after = (
            list(map(ast.unparse, ast.parse(one).body)) for one in (source, with_guard_first(source, {"ops"}))
        )
        position = after.index("from . import _hipext")
        assert after[:position] + after[position + 1 :] == before
        assert all(line.startswith(("'", "from __future__")) for line in after[:position])
        compile(with_guard_first(source, {"ops"}), "__init__.py", "exec")

    def test_an_init_that_imports_the_guard_in_time_is_unchanged(self):
        source = b'"""Doc."""\nimport torch\nfrom typing import Any\nfrom . import _hipext\n'
        assert with_guard_first(source, {"ops"}) == source


class TestTheWheel:
    def test_its_bytes_depend_on_neither_order_nor_time(self, sample, merge, monkeypatch):
        first = merge(*map(sample, [CUDA, ROCM, CPU])).path.read_bytes()
        monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
        later = [sample(torch) for torch in (CPU, ROCM, CUDA)]
        with zipfile.ZipFile(merge(*later).path) as archive:
            assert {member.date_time for member in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}
        monkeypatch.delenv("SOURCE_DATE_EPOCH")
        assert merge(*later).path.read_bytes() == first

    @pytest.mark.parametrize(
        ("first", "second", "merged"),
        [
            ("cp310-abi3-manylinux_2_34_@", TAGS, "cp310-abi3-manylinux_2_34_@"),
            ("cp311-abi3-manylinux2014_@.manylinux_2_17_@", TAGS, "cp311-abi3-manylinux_2_28_@"),
            ("cp312-cp312-linux_@", TAGS, "cp312-cp312-linux_@"),
        ],
    )
    def test_its_tags_promise_what_every_build_keeps(self, sample, merge, first, second, merged):
        first, merged = first.replace("@", MACHINE), merged.replace("@", MACHINE)
        wheel = merge(sample(CUDA, tags=first), sample(ROCM, tags=second))
        assert wheel.path.name == f"ops-1.0-{merged}.whl"
        assert wheel.read("/WHEEL").count(b"Tag: ") == wheel.read("/WHEEL").count(f"Tag: {merged}\n".encode()) == 1
        assert b"\nVersion: 1.0\n" in wheel.read("ops-1.0.dist-info/METADATA")
        assert ("hipext repair" in wheel.log) == ("-linux" in merged)

    def test_scripts_and_unknown_fields_are_kept(self, sample, merge):
        files = {"DIST.data/scripts/tool": "#!python\n"}
        wheel = merge(sample(CUDA, files=files, later=[1]), sample(ROCM, files=files))
        assert "ops-1.0.data/scripts/tool" in wheel.names()
        assert wheel.manifest["format"] == 2
        assert wheel.manifest["builds"][0]["manifest"]["later"] == [1]

    def test_builds_that_made_the_same_binary_share_it(self, sample, merge):
        wheel = merge(*(sample(torch, files={"ops/_C.abi3.so": module("_C", "both")}) for torch in (CUDA, ROCM)))
        assert sum(name.endswith(".so") for name in wheel.names()) == 1
        assert run_beside(ROCM, wheel.unpack(), WHICH) == "both"

    def test_what_the_main_index_would_refuse(self, sample, merge, monkeypatch):
        assert merge(sample(CUDA), sample(ROCM)).log == ""
        monkeypatch.setattr(advice, "PYPI_LIMIT", 2**10)
        headers = "Requires-Dist: hipext>=0.1\nRequires-Dist: other @ https://localhost/other.zip\n"
        said = merge(*(sample(torch, headers=headers) for torch in (CUDA, ROCM))).log
        assert all(part in said for part in ("unless it has raised", "a stranger could own", "depends on a URL"))

    def test_a_manifest_with_any_value_in_any_place(self, sample, merge):
        documents = mutations(merge(sample(CUDA), sample(ROCM)).manifest)
        assert both_outcomes(read_builds, (json.dumps(document).encode() for document in documents))

    def test_inspect_judges_the_build_that_would_be_chosen(self, sample, merge, cli, tmp_path):
        broken = {"ops/_C.abi3.so": module("_C", ROCM).replace(b"PyModule_Create2", b"NoModule_Create2")}
        wheel = merge(sample(CUDA), sample(ROCM, files=broken)).path

        def inspect(torch, *words):
            return cli("inspect", wheel, "--torch", importable_torch(tmp_path / torch, torch), *words)

        [report] = inspect(CUDA, "--import")["wheels"]
        assert (report["chosen"], report["name_problems"], report["load_problems"]) == ("cu130.torch2.14", [], [])
        assert (len(report["binaries"]), report["imported"]) == (2, ["ops._C"])
        assert "NoModule_Create2" in inspect(ROCM)["wheels"][0]["load_problems"][0]
        assert "undefined symbol: NoModule_Create2" in inspect(ROCM, "--import")["error"]
        assert "it has no build for torch 2.14.1+cpu" in inspect(CPU)["wheels"][0]["load_problems"][0]
        assert "gets the cu130.torch2.14 build" in hipext("inspect", wheel, "--torch", tmp_path / CUDA / "torch").stdout

    def test_an_index_lists_it_for_everyone_and_for_each_label(self, sample, merge, cli):
        wheel = merge(sample(CUDA), sample(ROCM)).path
        wheel.with_name("ops-1.0.tar.gz").write_bytes(b"")
        names = ["cu130.torch2.14", "rocm7.2.torch2.14", "merged"]
        assert cli("index", wheel.parent)["indexes"] == {name: [wheel.name] for name in names}
        assert '<a href="../../ops-1.0.tar.gz#sha256=e3b0' in (wheel.parent / "merged/ops/index.html").read_text()


class TestRefusals:
    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"files": {"ops/__init__.py": "x = 1"}}, "differ in ops/__init__.py."),
            ({"files": {"ops/data.bin": "x"}}, "has ops/data.bin."),
            ({"files": {"DIST.dist-info/entry_points.txt": "[a]"}}, "has ops-1.0.dist-info/entry_points.txt."),
            ({"files": {"ops.libs/libz-1234.so": "other"}}, "differ in ops.libs/libz-1234.so."),
            ({"headers": "Requires-Dist: triton\n"}, "differ in METADATA (Requires-Dist)"),
            ({"version": "1.1"}, "differ in their version: 1.0 and 1.1"),
            ({"tags": "cp311-cp311-manylinux_2_28_s390x"}, "differ in their platform"),
            ({"tags": f"cp311-cp311-musllinux_1_2_{MACHINE}"}, "differ in their platform"),
            ({"tags": f"cp312-cp312-linux_{MACHINE}"}, "differ in their Python"),
            ({"tags": f"cp312-abi3-linux_{MACHINE}"}, "differ in their Python"),
            ({"debug": True}, "is a debug build"),
            ({"read": {"csrc/k.h": "b", "csrc/amd.h": "c"}}, "were built from different csrc/k.h."),
        ],
    )
    def test_wheels_that_differ_in_more_than_their_builds(self, sample, refusal, changes, cause):
        usual = {"tags": f"cp311-cp311-linux_{MACHINE}", "read": {"csrc/k.h": "a"}}
        wheels = sample(CUDA, files={"ops.libs/libz-1234.so": "z"}, **usual), sample(ROCM, **usual | changes)
        error = refusal(*wheels)
        assert cause in error
        assert all(str(wheel) in error for wheel in wheels)

    def test_other_flags_for_one_backend_must_be_meant(self, sample, refusal, merge):
        wheels = sample(CUDA), sample("2.13.0+cu130", inputs="1" * 64)
        assert "--allow-different-flags" in refusal(*wheels)
        assert len(merge(*wheels, "--allow-different-flags").manifest["builds"]) == 2

    def test_two_builds_for_the_same_torches(self, sample, refusal):
        assert "are both for cu130.torch2.14" in refusal(sample(CUDA), sample("2.14.0+cu130"))
        assert "are both for cu130," in refusal(sample(CUDA, stable="2.10"), sample("2.13.0+cu130", stable="2.10"))

    def test_a_binary_that_links_to_an_extension(self, sample, refusal, tmp_path):
        (tmp_path / "_C.abi3.so").write_bytes(module("_C", CUDA))
        files = {"ops/_D.abi3.so": module("_D", CUDA, f"-L{tmp_path}", "-Wl,--no-as-needed", "-l:_C.abi3.so")}
        assert "links to _C.abi3.so" in refusal(sample(CUDA, files=files), sample(ROCM))

    def test_files_that_are_no_builds(self, sample, merge, refusal, tmp_path):
        assert "is merged already" in refusal(merge(sample(CUDA)).path, sample(ROCM))
        assert "it lacks ops/_C.abi3.so" in refusal(sample(CUDA, files={"ops/_C.abi3.so": None}))
        assert "ops/__init__.py: this Python cannot parse it" in refusal(sample(CUDA, files={"ops/__init__.py": "("}))
        assert "not named like a wheel" in refusal(tmp_path / "ops-1.0.tar.gz")
        assert "No such file" in refusal(tmp_path / f"ops-1.0-{TAGS}.whl")
        with zipfile.ZipFile(tampered := sample(CUDA), "a") as archive:
            archive.writestr("ops/extra.py", "")
        assert "disagrees with its RECORD" in refusal(tampered)

    def test_it_never_replaces_what_it_is_made_from(self, project, cpu, cli):
        wheel = project.fixture("twins").build("--label-style=none").path
        before = shutil.copy(wheel, project.root / "before")
        assert "would replace" in cli("merge", wheel, "--out", wheel.parent)["error"]
        assert wheel.read_bytes() == before.read_bytes()
