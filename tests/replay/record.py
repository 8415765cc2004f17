"""Runs a command on an NVIDIA GPU, and records a few small launches of each kernel that is not torch's or CUB's.

What torch's builder compiles under the command becomes 8.0's code, without fast math. It needs CUDA 13.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from tests.replay import recording
from tests.replay.names import demangle, template_of

HERE = Path(__file__).parent
_NEVER_LAUNCHED = "it was never launched"


@dataclass(frozen=True)
class Candidate:
    path: Path
    kernel: str
    changed: int
    cost: int
    """About the bytes that it adds to a recording."""


def read_launch(path):
    with path.open("rb") as file:
        head = json.loads(file.readline())
        head["arguments"] = [file.read(size) for size in head["arguments"]]
        head["buffers"] = [
            recording.Buffer(address, variable, file.read(size), file.read(size))
            for address, size, variable in head["buffers"]
        ]
    return recording.Launch(**head)


def _candidate(path):
    launch = read_launch(path)
    changes = [recording.xor(one.before, one.after) for one in launch.buffers if one.before != one.after]
    cost = sum(len(zlib.compress(content, 1)) for content in [*changes, *(one.before for one in launch.buffers)])
    return Candidate(path, launch.kernel, sum(len(change) - change.count(0) for change in changes), cost)


def choose(candidates, most_launches, budget):
    """Of one template: as many of its instances as can be, and of each the launches that change the most."""
    chosen, left = [], list(candidates)
    while len(chosen) < most_launches and (fitting := [one for one in left if one.cost <= budget / 2]):
        taken = Counter(one.kernel for one in chosen)
        chosen.append(max(fitting, key=lambda one: (-taken[one.kernel], one.changed)))
        left.remove(chosen[-1])
        budget -= chosen[-1].cost
    return chosen


def collect(folder, most_launches, budget):
    candidates = list(map(_candidate, sorted(folder.glob("*.launch"))))
    notes = [line.split(" ", 1) for path in folder.glob("*.notes") for line in path.read_text().splitlines()]
    names = demangle({kernel for kernel, _ in notes})
    reasons, by_template = defaultdict(set), defaultdict(list)
    for kernel, reason in notes:
        reasons[template_of(names[kernel])].add(reason)
    for candidate in candidates:
        by_template[template_of(names[candidate.kernel])].append(candidate)
    result = recording.Recording()
    for template, why in sorted(reasons.items()):
        if chosen := choose(by_template[template], most_launches, budget):
            result.launches += [read_launch(one.path) for one in chosen]
        elif by_template[template]:
            result.missed[template] = "its memory is too large to keep"
        else:
            result.missed[template] = "; ".join(sorted(why - {_NEVER_LAUNCHED})) or _NEVER_LAUNCHED
    return result


def _environment(folder, options):
    nvcc = Path(os.environ["CUDA_HOME"], "bin/nvcc") if "CUDA_HOME" in os.environ else shutil.which("nvcc")
    if not nvcc:
        sys.exit("Put nvcc on PATH, or set CUDA_HOME.")
    toolkit = Path(nvcc).resolve().parent.parent
    runtime = next(toolkit.glob("lib*/libcudart.so.*"))
    library, wrapper = folder / "recorder.so", folder / "nvcc"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", f"-I{toolkit}/include", f"-Wl,-rpath,{runtime.parent}"]
    subprocess.run(["g++", *flags, HERE / "recorder.cpp", runtime, "-ldl", "-o", library], check=True)
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(HERE / "nvcc.py"), str(nvcc)])} "$@"\n')
    wrapper.chmod(0o755)
    return {
        **os.environ,
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}",
        "RECORDER_FOLDER": str(folder),
        "RECORDER_MOST_BYTES": str(options.most_megabytes << 20),
        "RECORDER_MOST_THREADS": str(options.most_threads),
        "PYTORCH_NVCC": str(wrapper),
        # Each tensor is then an allocation of its own, whose bounds the driver knows.
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.replay.record", description=__doc__)
    parser.add_argument("--most-launches", type=int, default=6, help="to keep of a kernel, counting a template once")
    parser.add_argument("--most-kilobytes", type=int, default=400, help="to keep of a kernel, when compressed")
    parser.add_argument("--most-megabytes", type=int, default=4, help="that a launch may reach")
    parser.add_argument("--most-threads", type=int, default=2**18, help="that a launch may have")
    parser.add_argument("recording", type=Path, help="the zip file to write")
    parser.add_argument("command", nargs="+", help="after `--`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hipext-record-") as folder:
        status = subprocess.call(options.command, env=_environment(Path(folder), options))
        result = collect(Path(folder), options.most_launches, options.most_kilobytes << 10)
    recording.save(result, options.recording)
    for template, reason in result.missed.items():
        print(f"{template}: not recorded: {reason}")
    templates = set(map(template_of, demangle(launch.kernel for launch in result.launches).values()))
    print(f"Recorded {len(result.launches)} launches of {len(templates)} kernels, and missed {len(result.missed)}.")
    return status or not result.launches


if __name__ == "__main__":
    sys.exit(main())
