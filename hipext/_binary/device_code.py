"""The targets that are really in a binary: CUDA's fatbins and HIP's offload bundles."""

import re
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace

from hipext._archs.cuda import NVIDIA, CudaTarget
from hipext._archs.rocm import AMD, SPIRV
from hipext._archs.target import Target, sort_targets
from hipext._errors import HipextError

_FATBIN = re.compile(re.escape(struct.pack("<I", 0xBA55ED50)))
_PTX, _MACHINE_CODE = 1, 2
_ARCHITECTURE_SPECIFIC, _FAMILY_SPECIFIC = 1 << 20, 1 << 21  # Flags of a fatbin's entry.
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_BUNDLE_START = re.compile(_BUNDLE + rb"|CCOB[\x01-\x03]\x00[\x00\x01]\x00")
# By format version: magic, version, method, the total size (not in 1), the unpacked size, a hash.
_COMPRESSED_HEADERS = {1: "<4sHHIQ", 2: "<4sHHIIQ", 3: "<4sHHQQQ"}
_TARGET_ID = re.compile(rf"-(gfx.*|{SPIRV})$")
_LARGEST_BUNDLE_TABLE = 2**16


def _fatbin_entries(section: memoryview) -> Iterator[tuple[int, CudaTarget]]:
    position = 0
    while found := _FATBIN.search(section, position):
        position = found.start()
        _, _, header_size, size = struct.unpack_from("<IHHQ", section, position)
        position += max(header_size, 16)
        end = position + size
        while position < end:
            kind, _, header_size, size, number, flags = struct.unpack_from("<HHIQ12xI8xQ", section, position)
            suffix = ""
            if flags & _ARCHITECTURE_SPECIFIC:
                suffix = "a"
            elif flags & _FAMILY_SPECIFIC:
                suffix = "f"
            yield kind, CudaTarget(divmod(number, 10), suffix)
            position += max(header_size, 48) + size


def cuda_targets(section: memoryview) -> tuple[Target, ...]:
    try:
        entries = set(_fatbin_entries(section))
    except (struct.error, OverflowError):
        raise HipextError("its CUDA device code is cut short or damaged") from None
    return NVIDIA.settle(replace(target, ptx=kind == _PTX) for kind, target in entries if kind in (_PTX, _MACHINE_CODE))


def _bundle_table(data: bytes | memoryview, start: int) -> tuple[list[str], int]:
    """The entries' names, and the bundle's size."""
    (count,), position = struct.unpack_from("<Q", data, start + len(_BUNDLE)), start + len(_BUNDLE) + 8
    names, end = [], 0
    for _ in range(count):
        offset, size, length = struct.unpack_from("<QQQ", data, position)
        position += 24 + length
        names.append(str(data[position - length : position], "utf-8"))
        end = max(end, offset + size)
    return names, max(end, position - start)


def _unpack_start(method: int, data: memoryview) -> bytes:
    """The table comes first, so the code objects behind it stay packed."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        data = data[: 4 * _LARGEST_BUNDLE_TABLE]  # A decompressor copies all that it does not read.
        return (zstd.ZstdDecompressor() if method else zlib.decompressobj()).decompress(data, _LARGEST_BUNDLE_TABLE)
    except (zstd.ZstdError, zlib.error) as error:
        raise ValueError(error) from None


def _bundle_names(section: memoryview) -> Iterator[str]:
    position = 0
    while found := _BUNDLE_START.search(section, position):
        start = found.start()
        if found[0] == _BUNDLE:
            names, size = _bundle_table(section, start)
        else:
            layout = _COMPRESSED_HEADERS[section[start + 4]]
            _, version, method, total, *_ = struct.unpack_from(layout, section, start)
            header = struct.calcsize(layout)
            size = max(total, header) if version > 1 else header
            packed = section[start + header : start + size if version > 1 else None]
            names, _ = _bundle_table(_unpack_start(method, packed), 0)
        yield from names
        position = start + size


def rocm_targets(section: memoryview) -> tuple[Target, ...]:
    try:
        names = set(_bundle_names(section))
    except (struct.error, OverflowError, ValueError):
        raise HipextError("its HIP device code is cut short or damaged") from None
    found = filter(None, map(_TARGET_ID.search, names))
    return sort_targets(filter(None, (AMD.parse_target(target[1]) for target in found)))
