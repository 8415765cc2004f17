"""The kinds of value that a key can hold. Each kind checks a value, and describes itself for the schema."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipext._archs.parse import parse_allowlist, parse_either
from hipext._archs.target import Entry, Release, Vendor
from hipext._errors import HipextError, did_you_mean, naming, quoted

T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    name: str
    schema: dict[str, Any]
    read: Callable[[Any, str], Any]
    """Takes the value and the path of its key."""


def key(kind: Kind, description: str, default: Any = None, *, name: str = "") -> Any:
    """A dataclass field that users can set."""
    return field(default=default, metadata={"kind": kind, "description": description, "name": name})


def keys_of(model: type[Any]) -> dict[str, Field[Any]]:
    return {item.metadata["name"] or item.name.replace("_", "-"): item for item in fields(model) if item.metadata}


def _wrong(where: str, expected: str, value: object, cure: str = "") -> HipextError:
    return HipextError(f"{where} must be {expected}, not {quoted(value)}.{cure}")


def _read_text(value: object, where: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip():
        raise _wrong(where, "a string that is not empty", value)
    if re.search(r"[\0\r\n]", text):
        raise _wrong(where, "one line of text", value)
    return text


def _read_boolean(value: object, where: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(where, "true or false, without quotes", value)
    return value


TEXT = Kind("string", {"type": "string", "minLength": 1}, _read_text)
BOOLEAN = Kind("boolean", {"type": "boolean"}, _read_boolean)


def list_of(item: Kind, name: str, *, or_one: bool = False) -> Kind:
    def read(value: object, where: str) -> tuple[Any, ...]:
        if or_one and isinstance(value, str):
            return (item.read(value, where),)
        if not isinstance(value, list | tuple):
            cure = f" Write [[{where}]], with double brackets." if isinstance(value, Mapping) else " Put it in [ ]."
            raise _wrong(where, f"a {name}", value, cure)
        return tuple(item.read(member, f"{where}[{index}]") for index, member in enumerate(value))

    schema = {"type": "array", "items": item.schema}
    return Kind(name, {"anyOf": [item.schema, schema]} if or_one else schema, read)


def choice(options: Sequence[str]) -> Kind:
    def read(value: object, where: str) -> str:
        word = _read_text(value, where).strip().lower()
        if word not in options:
            raise _wrong(where, f"one of {', '.join(options)}", value, did_you_mean(word, options))
        return word

    return Kind(", ".join(f"`{option}`" for option in options), {"enum": list(options)}, read)


def matching(pattern: str, expected: str) -> Kind:
    def read(value: object, where: str) -> str:
        if not re.fullmatch(pattern, text := _read_text(value, where), re.ASCII):
            raise _wrong(where, expected, value)
        return text

    return Kind("string", {"type": "string", "pattern": f"^(?:{pattern})$"}, read)


def _read_specifier(value: object, where: str) -> SpecifierSet:
    try:
        return SpecifierSet(_read_text(value, where), prereleases=True)
    except (InvalidSpecifier, HipextError):
        raise _wrong(where, 'a version specifier such as ">=6.2"', value) from None


SPECIFIER = Kind("version specifier", TEXT.schema, _read_specifier)


def _read_requirement(value: object, where: str) -> Requirement:
    try:
        return Requirement(_read_text(value, where))
    except (InvalidRequirement, InvalidSpecifier, RecursionError):
        raise _wrong(where, 'a requirement such as "torch>=2.10"', value) from None


REQUIREMENTS = list_of(Kind("requirement", TEXT.schema, _read_requirement), "list of requirements")


def release(oldest: Release) -> Kind:
    example = f'"{oldest[0]}.{oldest[1]}"'

    def read(value: object, where: str) -> Release:
        # An unquoted 3.10 is the number 3.1, so numbers are refused.
        found = re.fullmatch(r"(\d{1,3})\.(\d{1,3})(\.0)?", value.strip()) if isinstance(value, str) else None
        if not found or (int(found[1]), int(found[2])) < oldest:
            raise _wrong(where, f"a version in quotes, {example} or later", value)
        return int(found[1]), int(found[2])

    return Kind("version", {"type": "string", "pattern": r"^\d+\.\d+(\.0)?$"}, read)


def _read_size(value: object, where: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*(?:([mg])(?:i?b)?)?", str(value).strip().lower())
    if not found or not float(found[1]):
        raise _wrong(where, 'a size such as "6GB", "512MB" or a number of gigabytes', value)
    return max(1, int(float(found[1]) * (2**20 if found[2] == "m" else 2**30)))


SIZE = Kind("size", {"type": ["string", "number"]}, _read_size)


def targets(vendor: Vendor | None) -> Kind:
    def read(value: object, where: str) -> tuple[Entry, ...]:
        words = value if isinstance(value, list | tuple) else [value]
        if not all(type(word) in (str, int, float) for word in words):
            raise _wrong(where, "a list of targets", value)
        text = " ".join(map(str, words))
        with naming(where):
            entries = parse_allowlist(vendor, text) if vendor else parse_either(text)
        if not entries:
            raise HipextError(f"{where} lists no target. Add one, or remove the key.")
        return entries

    word = {"type": ["string", "number"]}
    return Kind("list of targets", {"anyOf": [word, {"type": "array", "items": word, "minItems": 1}]}, read)


def _read_environment(value: object, where: str) -> tuple[tuple[str, bool | str], ...]:
    if not isinstance(value, Mapping):
        raise _wrong(where, "a table", value, " Write if.env.NAME = true.")
    for name, wanted in value.items():
        if not isinstance(wanted, bool | str):
            raise _wrong(f"{where}.{name}", "true, false or a string", wanted)
    return tuple(value.items())


ENVIRONMENT = Kind(
    "table", {"type": "object", "additionalProperties": {"type": ["boolean", "string"]}}, _read_environment
)


def read_table(model: type[T], value: object, where: str) -> T:
    if not isinstance(value, Mapping):
        raise _wrong(where, "a table", value)
    keys = keys_of(model)
    arguments = {"where": where}
    for name, member in value.items():
        if name not in keys:
            raise HipextError(f"{where}.{name} is not a key of this table.{_key_hint(str(name), keys)}")
        arguments[keys[name].name] = keys[name].metadata["kind"].read(member, f"{where}.{name}")
    for name, item in keys.items():
        if item.default is MISSING and name not in value:
            raise HipextError(f"{where} needs the key '{name}'.")
    return model(**arguments)


def _key_hint(name: str, keys: Mapping[str, object]) -> str:
    if name in ("archs", "needs", "version") and "cuda" in keys:
        return f" Did you mean 'cuda.{name}' or 'rocm.{name}'?"
    if name == "hip" and "rocm" in keys:
        return " Did you mean 'rocm'?"
    return did_you_mean(name, keys) or f" Its keys are: {', '.join(keys)}."


def table(model: type[Any]) -> Kind:
    keys = keys_of(model)
    schema = {
        "type": "object",
        "additionalProperties": False,
        "required": [name for name, item in keys.items() if item.default is MISSING],
        "properties": {
            name: {"description": item.metadata["description"], **item.metadata["kind"].schema}
            for name, item in keys.items()
        },
    }
    return Kind("table", schema, lambda value, where: read_table(model, value, where))
