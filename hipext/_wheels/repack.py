"""Giving setuptools' result its label, tags and manifest."""

import re
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from hipext._wheels.manifest import FILE_NAME, Manifest
from hipext._wheels.writer import writing_wheel


@dataclass(frozen=True)
class WheelName:
    name: str
    version: str
    build: str
    tags: str

    @classmethod
    def of(cls, file_name: str) -> "WheelName":
        name, version, *build, python, abi, platform = file_name.removesuffix(".whl").split("-")
        return cls(name, version, "".join(build), f"{python}-{abi}-{platform}")

    def __str__(self) -> str:
        return "-".join(filter(None, [self.name, self.version, self.build, self.tags])) + ".whl"

    def with_abi3(self, oldest: tuple[int, int]) -> "WheelName":
        return replace(self, tags=f"cp{oldest[0]}{oldest[1]}-abi3-{self.tags.rpartition('-')[2]}")


def with_version(metadata: bytes, version: str) -> bytes:
    return re.sub(rb"(?m)^Version: [^\r\n]*", f"Version: {version}".encode(), metadata, count=1)


def relabel_metadata(dist_info: Path, out: Path, version: str) -> str:
    metadata = dist_info / "METADATA"
    metadata.write_bytes(with_version(metadata.read_bytes(), version))
    target = out / f"{dist_info.name.partition('-')[0]}-{version}.dist-info"
    shutil.copytree(dist_info, target, dirs_exist_ok=True)
    return target.name


def with_tags(description: bytes, name: WheelName) -> bytes:
    lines = [line for line in description.decode().splitlines() if line and not line.startswith(("Tag:", "Build:"))]
    if name.build:
        lines.append(f"Build: {name.build}")
    pythons, abis, platforms = (part.split(".") for part in name.tags.split("-"))
    lines += [f"Tag: {python}-{abi}-{platform}" for python in pythons for abi in abis for platform in platforms]
    return "\n".join([*lines, "", ""]).encode()


def repack(wheel: Path, out: Path, name: WheelName, manifest: Manifest, set_aside: Mapping[str, Path]) -> Path:
    """`set_aside` has the contents of the members that setuptools was given as empty files."""
    old = WheelName.of(wheel.name)
    dist_info = f"{name.name}-{name.version}.dist-info"
    old_folders = re.compile(rf"^{re.escape(old.name)}-[^/-]+(?=\.(dist-info|data)/)")
    with zipfile.ZipFile(wheel) as source, writing_wheel(out / str(name)) as target:
        for member in source.infolist():
            path = old_folders.sub(f"{name.name}-{name.version}", member.filename)
            date, mode = member.date_time, member.external_attr >> 16
            if path == f"{dist_info}/METADATA":
                target.add(path, with_version(source.read(member), name.version), date)
            elif path == f"{dist_info}/WHEEL":
                target.add(path, with_tags(source.read(member), name), date)
            elif large := set_aside.get(member.filename):
                with large.open("rb") as stream:
                    target.add_stream(path, stream, large.stat().st_size, date, mode)
            elif path != f"{dist_info}/RECORD" and not member.is_dir():
                with source.open(member) as stream:
                    target.add_stream(path, stream, member.file_size, date, mode)
        target.add(f"{dist_info}/{FILE_NAME}", manifest.to_json().encode(), date)
        target.add_record(dist_info, date)
    return out / str(name)
