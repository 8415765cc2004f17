"""Which targets this build is asked for."""

from dataclasses import dataclass

from hipext._archs.parse import VENDORS, parse_request, split_words
from hipext._archs.target import Target, Vendor, join
from hipext._config.settings import Settings
from hipext._errors import HipextError, naming
from hipext._plan.facts import Facts


@dataclass(frozen=True)
class Request:
    targets: tuple[Target, ...] | None
    """`None` stands for each extension's whole allowlist."""
    origin: str
    from_variable: bool = False
    from_gpus: bool = False
    by_default: bool = False

    def __str__(self) -> str:
        what = "the allowlist" if self.targets is None else join(self.targets)
        return f"{what} ({self.origin})"


def _written(text: str, origin: str, facts: Facts, vendor: Vendor) -> Request:
    words = split_words(text)
    if "all" in words:
        if len(words) > 1:
            raise HipextError(f"{origin}: `all` cannot be combined with other targets.")
        return Request(None, f"{origin} is all")
    with naming(origin):
        targets = parse_request(vendor, " ".join(word for word in words if word != "native"))
        if "native" in words:
            if not facts.gpus:
                raise HipextError(f"`native` finds no {vendor.title} GPU here. Name the targets, or use `all`.")
            targets = tuple(dict.fromkeys(targets + facts.gpus))
    return Request(targets, f"from {origin}", origin in vendor.variables, "native" in words)


def _refuse_misplaced(facts: Facts, vendor: Vendor) -> None:
    for variable in (name for other in VENDORS.values() if other is not vendor for name in other.variables):
        words = split_words(facts.environ.get(variable, ""))
        # The unprefixed variables are shared with other build systems, which do put CUDA numbers there.
        if "TORCH" in variable and words and all(map(vendor.parse_target, words)):
            raise HipextError(
                f"{variable} holds {vendor.title} targets ({join(words)}), and a {vendor.title} build does not "
                f"read it. Set {vendor.variables[0]} instead."
            )


def find_request(settings: Settings, facts: Facts, vendor: Vendor) -> Request:
    written = [(settings.archs, "the archs setting"), *((facts.environ.get(name), name) for name in vendor.variables)]
    for text, origin in written:
        if text and split_words(text):
            return _written(text, origin, facts, vendor)
    _refuse_misplaced(facts, vendor)
    if facts.gpus:
        return Request(facts.gpus, "the visible GPUs", from_gpus=True)
    return Request(None, f"no GPU is visible and {vendor.variables[0]} is not set", by_default=True)
