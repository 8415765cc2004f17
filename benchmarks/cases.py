"""Each case gives its contenders: functions that measure one run."""

import math
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import machines, projects
from benchmarks.measure import CommandError, Cost, timed
from benchmarks.projects import Files, Pair

Contenders = dict[str, Callable[[], Cost]]
Variables = dict[str, str]

_NO_LAUNCHER = {"HIPEXT_LAUNCHER": "none", "TORCH_NO_COMPILER_WRAPPER": "1"}
BUILD = ["-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"]
_LOAD = """
from {} import load
load("k", [{!r}], extra_cuda_cflags=["-O3"], is_python_module=False, build_directory=".")
"""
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
    vendor: str
    torch: Path
    variables: Variables
    cleanup: ExitStack
    python: tuple[str, ...] = (sys.executable,)

    def run(self, arguments: list[str], root: Path, variables: Variables = _NO_LAUNCHER) -> tuple[Cost, str]:
        return timed([*self.python, *arguments], root, self.variables | variables)

    def empty_caches(self) -> Variables:
        return _NO_LAUNCHER | {"XDG_CACHE_HOME": str(self.folder({}))}

    def elsewhere(self) -> "Bench":
        python = machines.new_environment(self.folder({}), self.torch)
        return replace(self, python=(str(python),), variables=self.variables | {"PYTHONPATH": ""})

    def folder(self, files: Files) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        return root

    def build(self, root: Path, variables: Variables = _NO_LAUNCHER) -> Cost:
        return self.run(BUILD, root, variables)[0]

    def cold(self, files: Files, variables: Variables | None = None) -> Callable[[], Cost]:
        """Each run has a new folder, and empty caches but for those that `variables` name."""
        return lambda: self.build(self.folder(files), self.empty_caches() | (variables or {}))

    def both(self, pair: Pair) -> Contenders:
        return {"stock": self.cold(pair.stock), "hipext": self.cold(pair.hipext)}


def unchanged(bench: Bench) -> Contenders:
    def again(files: Files) -> Callable[[], Cost]:
        bench.build(root := bench.folder(files))
        return lambda: bench.run(["-m", "build", "-wn"], root)[0]

    pair = projects.small_extensions(2)
    return {"stock": again(pair.stock), "hipext": again(pair.hipext), "empty setuptools": again(projects.EMPTY)}


def exllama(bench: Bench) -> Contenders:
    return bench.both(projects.exllama())


def example(bench: Bench) -> Contenders:
    stock, hipext = projects.example(bench.vendor)
    return {"stock": bench.cold(stock), "hipext": bench.cold(hipext)}


def _ccache(bench: Bench) -> Variables:
    caches = {"CCACHE_DIR": str(bench.folder({})), "XDG_CACHE_HOME": str(bench.folder({}))}
    return caches | {"HIPEXT_LAUNCHER": "ccache", "TORCH_NO_COMPILER_WRAPPER": ""}


def relocated(bench: Bench) -> Contenders:
    pair, cached = projects.exllama(), _ccache(bench)

    def again(files: Files) -> Callable[[], Cost]:
        bench.cold(files, cached)()
        # Read-only, or a miss in the first run would fill the cache for the others, and the median would hide it.
        return lambda: bench.elsewhere().cold(files, cached | {"CCACHE_READONLY": "1"})()

    return {"stock": again(pair.stock), "hipext": again(pair.hipext)}


def redis(bench: Bench) -> Contenders:
    files = projects.exllama().hipext
    server = bench.cleanup.enter_context(machines.redis(bench.scratch))

    shared = _ccache(bench)

    def new_machine(storage: str) -> Cost:
        caches = shared | {"CCACHE_DIR": str(bench.folder({})), "CCACHE_REMOTE_STORAGE": storage}
        return bench.elsewhere().cold(files, caches)()

    new_machine(server)
    return {"hipext": lambda: new_machine(f"{server}|read-only")}


def memory(bench: Bench) -> Contenders:
    limited = replace(bench, python=(*bench.cleanup.enter_context(machines.memory_limit(3)), *bench.python))
    files = {f"b{index}.cpp": projects.HEAVY_HOST_FILE.replace("NUMBER", str(index)) for index in range(3)}
    pair = Pair(files, {"k": list(files)})

    def stock() -> Cost:
        try:
            return limited.cold(pair.stock)()
        except CommandError as error:
            if "Killed" not in str(error):
                raise
            return Cost(math.inf)

    return {"stock": stock, "hipext": limited.cold(pair.hipext)}


def eight(bench: Bench) -> Contenders:
    return bench.both(projects.heavy_extension(8))


def once(bench: Bench) -> Contenders:
    """One heavy device file, which is too little for a precompiled header."""
    files = Pair({"k.cu": projects.HEAVY_KERNEL}, {"k": ["k.cu"]}).hipext
    return {"off": bench.cold(files, {"HIPEXT_LEAN_HEADERS": "0"}), "hipext": bench.cold(files)}


def _after_an_edit(bench: Bench, source: str, text: str, *, with_load: bool) -> Contenders:
    """With one file, torch's builder has the same work after an edit as at first, so only hipext builds beforehand."""
    pair, cache = Pair({source: text}, {"k": [source]}), bench.empty_caches()

    def editing(files: Files, arguments: list[str]) -> Callable[[], Cost]:
        root = bench.folder(files)

        def edit_and_build() -> Cost:
            with (root / source).open("a", encoding="utf-8") as stream:
                stream.write("// An edit.\n")
            return bench.run(arguments, root, cache)[0]

        return edit_and_build

    contenders = {"stock": editing(pair.stock, BUILD), "hipext": editing(pair.hipext, BUILD)}
    for _ in range(3):  # By then, a file that is compiled again and again has its header.
        contenders["hipext"]()
    if with_load:
        contenders["stock load"] = editing(pair.files, ["-c", _LOAD.format("torch.utils.cpp_extension", source)])
        contenders["hipext load"] = editing(pair.files, ["-c", _LOAD.format("hipext", source)])
        contenders["hipext load"]()
    return contenders


def device_edit(bench: Bench) -> Contenders:
    if bench.vendor != "rocm":
        raise machines.UnavailableError("nvcc has no precompiled headers")
    return _after_an_edit(bench, "k.cu", projects.HEAVY_KERNEL, with_load=True)


def host_edit(bench: Bench) -> Contenders:
    return _after_an_edit(bench, "b.cpp", projects.HEAVY_BINDING + projects.AXPY_ON_THE_CPU, with_load=False)


def lean(bench: Bench) -> Contenders:
    if bench.vendor != "cuda":
        raise machines.UnavailableError("on ROCm, device files have precompiled headers")
    return bench.both(projects.torch_scatter())


def large(bench: Bench) -> Contenders:
    """The launcher fails the first compile, so this is all that comes before it."""
    bench.build(bench.folder(projects.small_extensions(1).hipext))
    root = bench.folder(projects.large(3000, 20_000).hipext)

    def until_the_first_compile() -> Cost:
        shutil.rmtree(root / "build", ignore_errors=True)
        variables = bench.variables | {"HIPEXT_LAUNCHER": "/bin/false"}
        cost, output = timed([*bench.python, "-m", "build", "-wn"], root, variables, fails=True)
        if "compiling 3000 of 3000" not in output:
            raise CommandError(output)
        return cost

    return {"hipext": until_the_first_compile}


def pack(bench: Bench) -> Contenders:
    """Once it is linked, an unchanged build only checks, copies and packs the binary."""
    files = Pair({"k.cpp": "char data[1 << 30] = {1};"}, {"k": ["k.cpp"]}).hipext
    bench.build(root := bench.folder(files))
    return {"hipext": lambda: bench.build(root)}


def init(bench: Bench) -> Contenders:
    def new_project() -> Cost:
        bench.run(["-m", "hipext", "init", "--name=bench", "--hipext-url=.", "."], root := bench.folder({}))
        return bench.build(root)

    return {"stock": bench.cold(projects.heavy_extension(1).stock), "hipext": new_project}


def load(bench: Bench) -> Contenders:
    def warm(module: str) -> Callable[[], Cost]:
        root = bench.folder(projects.small_extensions(1).files)

        def call() -> Cost:
            output = bench.run(["-c", _WARM_LOAD.format(module)], root)[1]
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
        return lambda: bench.run(["-m", "hipext", "plan"], root)[0]

    return {"1,000 sources": of(1000), "10,000 sources": of(10_000)}


CASES = {
    case.__name__: case
    for case in (
        *(exllama, eight, lean, example, init, once, memory),
        *(device_edit, host_edit, unchanged, relocated, redis, load),
        *(prebuilt, plan, large, pack),
    )
}
