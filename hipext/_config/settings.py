"""The settings of one build: `-C name=value`, a command-line option or `HIPEXT_NAME`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hipext._config.kinds import SIZE, TEXT, Kind, choice, key, keys_of
from hipext._config.model import BACKENDS, DIALECTS, WARP_MODELS
from hipext._errors import HipextError

_SWITCH_WORDS = {
    **dict.fromkeys(["1", "true", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "no", "n", "off", ""], False),
}


def read_switch(value: str, where: str) -> bool:
    if (word := value.strip().lower()) not in _SWITCH_WORDS:
        raise HipextError(f"{where} must be 1 or 0 (or true, false, on, off, yes, no), not {value!r}.")
    return _SWITCH_WORDS[word]


def read_count(value: str, where: str) -> int:
    digits = value.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 7):
        raise HipextError(f"{where} must be a whole number, not {value!r}.")
    return int(digits)


def read_source_date(environ: Mapping[str, str]) -> int | None:
    if not (seconds := environ.get("SOURCE_DATE_EPOCH", "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,10}", seconds) or int(seconds) >= 2**32:
        raise HipextError(f"SOURCE_DATE_EPOCH must be seconds since 1970, as `date +%s` prints, not {seconds!r}.")
    return int(seconds)


SWITCH = Kind("switch", {}, read_switch)
_COUNT = Kind("number", {}, read_count)
_WORDS = Kind("list", {}, lambda value, where: " ".join(value.split()))


@dataclass(frozen=True, kw_only=True)
class Settings:
    torch: str | None = key(TEXT, "The torch to build for: a Python, an environment or a torch folder.")
    backend: str | None = key(choice(BACKENDS), "`cpu` builds for the CPU with any torch. Others must be torch's own.")
    archs: str | None = key(_WORDS, "The targets to build; `all` for the allowlist, `native` for the visible GPUs.")
    allow_unlisted_archs: bool = key(SWITCH, "Build requested targets that the allowlist lacks.", False)
    allow_undefined_symbols: bool = key(SWITCH, "Do not check that symbols and libraries will be found.", False)
    allow_unportable: bool = key(SWITCH, "Compile for ROCm in spite of findings that would stop the build.", False)
    dialect: str | None = key(choice(DIALECTS), "The dialect on ROCm. It outranks `rocm.dialect`.")
    warps: str | None = key(choice(WARP_MODELS), "The warp model on ROCm. It outranks `rocm.warps`.")
    allow_no_kernels: bool = key(SWITCH, "Under `run` and `install`, take a package that built no kernels.", False)
    jobs: int | None = key(_COUNT, "The most compilers at once. Lowered to fit the memory.")
    debug: bool = key(SWITCH, "Debug information, assertions and little optimisation.", False)
    build_dir: str | None = key(TEXT, "Where build folders are kept. The default is `build/hipext`.")
    launcher: str | None = key(TEXT, "The compiler cache, or `none`. The default is ccache or sccache if present.")
    lean_headers: bool = key(SWITCH, "Skip what a file cannot reach of torch's headers. On unless set to `0`.", True)
    precompiled_headers: bool = key(SWITCH, "Parse torch's headers once, where that pays. On unless set to `0`.", True)
    cache_limit: int = key(
        SIZE, "What the cache, or a project's build folders, may take. The default is 10 GB.", 10 * 2**30
    )
    label_style: str = key(choice(["auto", "local", "build-tag", "none"]), "Where the wheel's label goes.", "auto")
    prebuilt: str = key(choice(["auto", "never", "only"]), "Whether a prebuilt wheel may or must be used.", "auto")
    prebuilt_urls: str = key(_WORDS, "Mirrors to try before `prebuilt.urls`, separated by spaces.", "")


RELEASE_DEFAULTS = {"archs": "all", "label-style": "local", "prebuilt": "never"}
ConfigSettings = Mapping[str, str | list[str]]


def variable_for(setting: str) -> str:
    return "HIPEXT_" + setting.upper().replace("-", "_")


def setting_name(config_key: str) -> str | None:
    name = config_key.lstrip("-").replace("_", "-")
    return name if name in keys_of(Settings) else None


def given_text(name: str, value: str | list[str]) -> str:
    """Of a setting that is given several times, a list takes all the values and any other the last."""
    kind = keys_of(Settings)[name].metadata["kind"]
    if isinstance(value, list):
        value = " ".join(value if kind is _WORDS else value[-1:])
    return str(value) or ("1" if kind is SWITCH else "")


def read_settings(
    given: ConfigSettings, environ: Mapping[str, str], defaults: Mapping[str, str] | None = None
) -> Settings:
    """What is given wins over the environment, and that over the defaults. An empty value counts as unset."""
    named = {setting_name(name): value for name, value in given.items()}
    if environ.get("CIBUILDWHEEL") == "1":  # It builds a release, which must come from these sources and compilers.
        defaults = {"prebuilt": "never", **(defaults or {})}
    values: dict[str, Any] = {}
    for name, item in keys_of(Settings).items():
        kind = item.metadata["kind"]
        for text, where in [
            (given_text(name, named[name]) if name in named else "", f"the {name} setting"),
            (environ.get(variable_for(name), ""), variable_for(name)),
            ((defaults or {}).get(name, ""), name),
        ]:
            if text.strip():
                values[item.name] = kind.read(text.strip(), where)
                break
    return Settings(**values)
