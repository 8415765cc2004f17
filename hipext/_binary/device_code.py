"""The targets that are really in a binary: CUDA's fatbins and HIP's offload bundles."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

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


class _Entry(NamedTuple):
    name: str
    start: int
    size: int


def _bundle_table(data: bytes | memoryview, start: int) -> tuple[list[_Entry], int]:
    """The entries, and the bundle's size."""
    (count,), position = struct.unpack_from("<Q", data, start + len(_BUNDLE)), start + len(_BUNDLE) + 8
    entries, end = [], 0
    for _ in range(count):
        offset, size, length = struct.unpack_from("<QQQ", data, position)
        position += 24 + length
        entries.append(_Entry(str(data[position - length : position], "utf-8"), start + offset, size))
        end = max(end, offset + size)
    return entries, max(end, position - start)


def _unpack(method: int, data: memoryview, *, is_whole: bool) -> bytes:
    """The table comes first, so the code objects behind it can stay packed."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        decompressor = zstd.ZstdDecompressor() if method else zlib.decompressobj()
        if is_whole:
            return decompressor.decompress(data)
        # A decompressor copies all that it does not read.
        return decompressor.decompress(data[: 4 * _LARGEST_BUNDLE_TABLE], _LARGEST_BUNDLE_TABLE)
    except (zstd.ZstdError, zlib.error) as error:
        raise ValueError(error) from None


def _bundle_entries(section: memoryview, *, is_whole: bool = False) -> Iterator[tuple[_Entry, bytes | memoryview]]:
    """Each with the data that it points into."""
    position = 0
    while found := _BUNDLE_START.search(section, position):
        start = found.start()
        data: bytes | memoryview = section
        if found[0] == _BUNDLE:
            entries, size = _bundle_table(section, start)
        else:
            layout = _COMPRESSED_HEADERS[section[start + 4]]
            _, version, method, total, *_ = struct.unpack_from(layout, section, start)
            header = struct.calcsize(layout)
            size = max(total, header) if version > 1 else header
            data = _unpack(method, section[start + header : start + size if version > 1 else None], is_whole=is_whole)
            entries, _ = _bundle_table(data, 0)
        yield from ((entry, data) for entry in entries)
        position = start + size


def _target_of(name: str) -> Target | None:
    found = _TARGET_ID.search(name)
    return AMD.parse_target(found[1]) if found else None


def code_objects(section: memoryview) -> Iterator[tuple[Target, bytes]]:
    """The machine code in a section that this build has made."""
    for entry, data in _bundle_entries(section, is_whole=True):
        code = bytes(data[entry.start : entry.start + entry.size])
        if code.startswith(b"\x7fELF") and (target := _target_of(entry.name)):
            yield target, code


def kernel_sizes(code: bytes) -> dict[str, int]:
    """In bytes. A kernel is a function that has a descriptor."""
    from elftools.elf.elffile import ELFFile

    tables: Any = ELFFile(io.BytesIO(code)).iter_sections("SHT_DYNSYM")
    sizes = {symbol.name: symbol["st_size"] for table in tables for symbol in table.iter_symbols()}
    return {name: size for name, size in sizes.items() if f"{name}.kd" in sizes}


def rocm_targets(section: memoryview) -> tuple[Target, ...]:
    try:
        names = {entry.name for entry, _ in _bundle_entries(section)}
    except (struct.error, OverflowError, ValueError):
        raise HipextError("its HIP device code is cut short or damaged") from None
    return sort_targets(filter(None, map(_target_of, names)))
