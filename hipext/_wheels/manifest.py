"""`hipext.json`: what a wheel was built from and for. Readers ignore fields that they do not know."""

import json
import re
from dataclasses import asdict, dataclass, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

from hipext import __version__
from hipext._config.model import BACKENDS
from hipext._errors import HipextError
from hipext._machine.torch_install import dotted
from hipext._plan.build_request import BuildRequest
from hipext._plan.inputs import NativeInputs
from hipext._plan.model import Plan, Skipped
from hipext._translate import TRANSLATION
from hipext._wheels.labels import make_label

FILE_NAME = "hipext.json"
FORMAT = 1
LARGEST = 64 * 2**20


@dataclass(frozen=True)
class TorchRecord:
    version: str
    git_version: str
    cuda: str | None
    hip: str | None


@dataclass(frozen=True)
class ToolkitRecord:
    version: str
    compiler: str


@dataclass(frozen=True)
class AbiRecord:
    cxx11: bool


@dataclass(frozen=True)
class ExtensionRecord:
    name: str
    file: str
    archs: list[str]
    untested: list[str]
    dropped: list[str]
    stable_abi: str | None
    abi3: str | None
    warps: str | None = None
    """The warp model of a ROCm build."""
    dialect: str | None = None
    capability: str | None = None
    """The NVIDIA GPU that the `cuda` dialect heard of."""
    translation: int | None = None
    """The `TRANSLATION` of the hipext that translated it for ROCm."""


@dataclass(frozen=True)
class Manifest:
    format: int
    hipext: str
    backend: str
    label: str
    torch: TorchRecord
    toolkit: ToolkitRecord | None
    abi: AbiRecord
    debug: bool
    inputs: str
    extensions: list[ExtensionRecord]
    skipped: list[Skipped]
    read: dict[str, str] | None = None
    """The project's files that the build read, each with its SHA-256."""
    generated: dict[str, str] | None = None
    """The same for what its generators wrote."""
    outside: list[str] | None = None
    """As `NativeInputs.outside`."""

    def to_json(self) -> str:
        document = _without_unset(self)
        document["extensions"] = list(map(_without_unset, self.extensions))
        return json.dumps(document, indent=2) + "\n"


def _without_unset(record: Manifest | ExtensionRecord) -> dict[str, Any]:
    optional = [item.name for item in fields(record) if item.default is None]
    return {name: value for name, value in asdict(record).items() if value is not None or name not in optional}


def make_manifest(
    request: BuildRequest, plan: Plan, inputs: NativeInputs, read: dict[str, str], generated: dict[str, str] | None
) -> Manifest:
    host = request.host
    torch, toolkit = host.torch, host.toolkit if plan.needs_toolkit else None
    extensions = [
        ExtensionRecord(
            name=extension.name,
            file=request.files[extension.name],
            archs=list(map(str, extension.targets)),
            untested=list(map(str, extension.untested)),
            dropped=list(extension.dropped),
            stable_abi=dotted(extension.stable_abi) if extension.stable_abi else None,
            abi3=dotted(extension.abi3) if extension.abi3 else None,
            warps=extension.warps,
            dialect=extension.dialect.name if extension.dialect else None,
            capability=dotted(heard) if (heard := extension.dialect and extension.dialect.capability) else None,
            translation=TRANSLATION if plan.backend == "rocm" and extension.is_translated else None,
        )
        for extension in plan.extensions
    ]
    return Manifest(
        format=FORMAT,
        hipext=__version__,
        backend=plan.backend,
        label=make_label(request.project, torch, host.backend),
        torch=TorchRecord(torch.version, torch.git_version, torch.cuda, torch.hip),
        toolkit=ToolkitRecord(toolkit.version, toolkit.identity) if toolkit else None,
        abi=AbiRecord(torch.cxx11_abi),
        debug=request.settings.debug,
        inputs=inputs.digest,
        extensions=extensions,
        skipped=list(plan.skipped),
        read=read,
        generated=generated,
        outside=sorted(inputs.outside) or None,
    )


def _typed(kind: Any, value: Any, where: str) -> Any:
    if get_origin(kind) is UnionType:
        return None if value is None else _typed(get_args(kind)[0], value, where)
    if get_origin(kind) is list and isinstance(value, list):
        return [_typed(get_args(kind)[0], item, where) for item in value]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {name: _typed(get_args(kind)[1], item, where) for name, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return kind(**{item.name: _typed(item.type, value.get(item.name), item.name) for item in fields(kind)})
    if type(value) is not kind:
        raise HipextError(f"its {FILE_NAME} is damaged: `{where}` is missing or of the wrong type")
    return value


def read_manifest(data: bytes) -> Manifest:
    if len(data) > LARGEST:
        raise HipextError(f"its {FILE_NAME} is larger than {LARGEST >> 20} MB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise HipextError(f"its {FILE_NAME} is not valid JSON") from None
    if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
        raise HipextError(f"its {FILE_NAME} has format {document['format']!r}, which needs a newer hipext")
    manifest: Manifest = _typed(Manifest, document, FILE_NAME)
    versions = [
        manifest.torch.version,
        manifest.torch.cuda,
        manifest.torch.hip,
        manifest.toolkit.version if manifest.toolkit else None,
    ]
    versions += [version for one in manifest.extensions for version in (one.stable_abi, one.capability)]
    well_formed = all(re.match(r"\d{1,9}\.\d{1,9}(?!\d)", version) for version in versions if version is not None)
    if manifest.backend not in BACKENDS or not well_formed or not re.fullmatch(r"[a-z][a-z0-9.]*", manifest.label):
        raise HipextError(f"its {FILE_NAME} is damaged: a backend, label or version is malformed")
    return manifest
