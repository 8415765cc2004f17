"""A recording: launches of kernels on an NVIDIA GPU, with the memory that each could reach, in one zip file."""

import hashlib
import json
import zipfile
from dataclasses import asdict, dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Buffer:
    address: int
    variable: str
    """The mangled name of a `__device__` or `__constant__` variable. It is empty for an allocation."""
    before: bytes
    after: bytes


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: list[int]
    block: list[int]
    shared_bytes: int
    arguments: list[bytes]
    buffers: list[Buffer]


@dataclass
class Recording:
    launches: list[Launch] = field(default_factory=list)
    missed: dict[str, str] = field(default_factory=dict)
    """For each kernel without a launch, the reason. A template counts once."""


def xor(one, other):
    return (np.frombuffer(one, np.uint8) ^ np.frombuffer(other, np.uint8)).tobytes()


def save(recording, path):
    """Equal contents are stored once, and `after` as its difference from `before`."""
    contents = {}

    def keep(content):
        contents[name := hashlib.sha256(content).hexdigest()[:20]] = content
        return name

    def without_contents(launch):
        buffers = [
            replace(one, before=keep(one.before), after=keep(xor(one.before, one.after))) for one in launch.buffers
        ]
        return asdict(replace(launch, arguments=[one.hex() for one in launch.arguments], buffers=buffers))

    index = {"launches": list(map(without_contents, recording.launches)), "missed": recording.missed}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, content in {"index.json": json.dumps(index), **contents}.items():
            archive.writestr(name, content)


def load(path):
    with zipfile.ZipFile(path) as archive:

        def buffer(address, variable, before, after):
            content = archive.read(before)
            return Buffer(address, variable, content, xor(content, archive.read(after)))

        def launch(arguments, buffers, **shape):
            return Launch(
                **shape, arguments=list(map(bytes.fromhex, arguments)), buffers=[buffer(**one) for one in buffers]
            )

        index = json.loads(archive.read("index.json"))
        return Recording([launch(**one) for one in index["launches"]], index["missed"])
