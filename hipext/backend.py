"""The PEP 517 and PEP 660 hooks: `build-backend = "hipext.backend"`."""

from pathlib import Path

from hipext import _console as console
from hipext._build.checkout import Checkout
from hipext._config.kinds import keys_of
from hipext._config.settings import ConfigSettings, Settings, setting_name
from hipext._errors import did_you_mean
from hipext._setup import artifacts
from hipext._setup.hooks import setup_requirements
from hipext._setup.sdist import OutsideSourceError

__all__ = [
    "UnsupportedOperation",
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


class UnsupportedOperation(SystemExit):
    """PEP 517's way to say that only a wheel can be built. A front end that does not catch it shows no traceback."""


def _start(config_settings: ConfigSettings | None) -> tuple[Checkout, ConfigSettings]:
    """The project, and the settings that go on to setuptools."""
    checkout = Checkout.at(Path.cwd(), config_settings)
    return checkout, {key: value for key, value in (config_settings or {}).items() if not setting_name(key)}


def _build(out: str, config_settings: ConfigSettings | None, metadata: str | None, *, editable: bool) -> str:
    checkout, others = _start(config_settings)
    for key in others:
        if not key.startswith(("-", "editable")) and (hint := did_you_mean(key, keys_of(Settings))):
            console.notice(f"'{key}' is no setting of hipext's, and goes on to setuptools.{hint}")
    prepared = Path(metadata) if metadata else None
    return artifacts.write_wheel(checkout, Path(out).absolute(), others, prepared, editable=editable).path.name


@console.short_errors()
def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    return artifacts.wheel_requirements(*_start(config_settings))


@console.short_errors()
def get_requires_for_build_editable(config_settings: ConfigSettings | None = None) -> list[str]:
    return artifacts.wheel_requirements(*_start(config_settings), editable=True)


@console.short_errors()
def get_requires_for_build_sdist(config_settings: ConfigSettings | None = None) -> list[str]:
    return setup_requirements(*_start(config_settings))


@console.short_errors()
def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: ConfigSettings | None = None) -> str:
    checkout, others = _start(config_settings)
    return artifacts.write_metadata(checkout, Path(metadata_directory).absolute(), others)


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


@console.short_errors()
def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    checkout, others = _start(config_settings)
    try:
        return artifacts.write_sdist(checkout, Path(sdist_directory).absolute(), others)
    except OutsideSourceError as error:
        console.error(error)
        raise UnsupportedOperation(1) from None


@console.short_errors()
def build_wheel(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    return _build(wheel_directory, config_settings, metadata_directory, editable=False)


@console.short_errors()
def build_editable(
    wheel_directory: str, config_settings: ConfigSettings | None = None, metadata_directory: str | None = None
) -> str:
    return _build(wheel_directory, config_settings, metadata_directory, editable=True)
