"""Each case gives its contenders: functions that measure one run."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import projects
from benchmarks.measure import Cost, python
from benchmarks.projects import Files, Pair

Contenders = dict[str, Callable[[], Cost]]

_NO_CACHE = {"HIPEXT_LAUNCHER": "none", "TORCH_NO_COMPILER_WRAPPER": "1"}
_WARM_LOAD = """
import time, torch
start = time.perf_counter()
from {} import load
load("warm", ["csrc/k0.cu"], is_python_module=False, build_directory=".")
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Bench:
    scratch: Path
    variables: dict[str, str]

    def folder(self, files: Files) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        return root

    def build(self, root: Path, variables: dict[str, str] = _NO_CACHE) -> Cost:
        return python(["-m", "build", "-wn", "--skip-dependency-check"], root, self.variables | variables)[0]

    def cold(self, files: Files, variables: dict[str, str] = _NO_CACHE) -> Callable[[], Cost]:
        return lambda: self.build(self.folder(files), variables)

    def both(self, pair: Pair) -> Contenders:
        return {"stock": self.cold(pair.stock), "hipext": self.cold(pair.hipext)}


def unchanged(bench: Bench) -> Contenders:
    def again(files: Files) -> Callable[[], Cost]:
        bench.build(root := bench.folder(files))
        return lambda: python(["-m", "build", "-wn"], root, bench.variables | _NO_CACHE)[0]

    pair = projects.small_extensions(2)
    return {"stock": again(pair.stock), "hipext": again(pair.hipext), "empty setuptools": again(projects.EMPTY)}


def exllama(bench: Bench) -> Contenders:
    return bench.both(projects.exllama())


def relocated(bench: Bench) -> Contenders:
    pair, cached = projects.exllama(), {"CCACHE_DIR": str(bench.folder({})), "HIPEXT_LAUNCHER": "ccache"}
    contenders = {"stock": bench.cold(pair.stock, cached), "hipext": bench.cold(pair.hipext, cached)}
    for fill_cache in contenders.values():
        fill_cache()
    return contenders


def eight(bench: Bench) -> Contenders:
    return bench.both(projects.small_extensions(8))


def lean(bench: Bench) -> Contenders:
    return bench.both(Pair({"k.cu": projects.HEAVY_KERNEL}, {"k": ["k.cu"]}, table="lean-headers = true"))


def init(bench: Bench) -> Contenders:
    def new_project() -> Cost:
        python(["-m", "hipext", "init", "--name=bench", "--hipext-url=.", "."], root := bench.folder({}), {})
        return bench.build(root)

    heavy = Pair({"k.cu": projects.HEAVY_KERNEL, "b.cpp": projects.HEAVY_BINDING}, {"k": ["k.cu", "b.cpp"]})
    return {"stock": bench.cold(heavy.stock), "hipext": new_project}


def load(bench: Bench) -> Contenders:
    def warm(module: str) -> Callable[[], Cost]:
        root = bench.folder(projects.small_extensions(1).files)

        def call() -> Cost:
            output = python(["-c", _WARM_LOAD.format(module)], root, bench.variables | _NO_CACHE)[1]
            return Cost(float(output.splitlines()[-1]))

        call()
        return call

    return {"stock": warm("torch.utils.cpp_extension"), "hipext": warm("hipext")}


def prebuilt(bench: Bench) -> Contenders:
    files = projects.small_extensions(2).hipext
    bench.build(root := bench.folder(files))
    return {"hipext": bench.cold(files, {"HIPEXT_PREBUILT": "only", "HIPEXT_PREBUILT_URLS": str(root / "dist")})}


def plan(bench: Bench) -> Contenders:
    def of(count: int) -> Callable[[], Cost]:
        root = bench.folder(replace(projects.small_extensions(count), extensions={"k": ["csrc/*.cu"]}).hipext)
        return lambda: python(["-m", "hipext", "plan"], root, bench.variables)[0]

    return {"1,000 sources": of(1000), "10,000 sources": of(10_000)}


CASES = {case.__name__: case for case in (unchanged, exllama, relocated, eight, lean, init, load, prebuilt, plan)}
