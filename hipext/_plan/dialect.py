"""What the table and the settings say about an extension's dialect and warp model on ROCm."""

import re
from collections.abc import Iterator, Sequence

from hipext._config.model import Block, Override, RocmBlock
from hipext._config.settings import Settings
from hipext._errors import HipextError
from hipext._plan.model import Dialect

# The manual advises these for code that nobody has ported, so they must not change what it means.
_TUNING_FLAG = re.compile(r"--gpu-max-threads-per-block=\d+|-fstrict-(aliasing|return|float-cast-overflow)|-fno-wrapv")


def _rocm_blocks(blocks: Sequence[Block]) -> list[RocmBlock]:
    """The one that outranks the others comes first."""
    return [block for block in reversed(blocks) if isinstance(block, RocmBlock)]


def chosen_warps(blocks: Sequence[Block], settings: Settings) -> str | None:
    return settings.warps or next((block.warps for block in _rocm_blocks(blocks) if block.warps), None)


def _is_for_rocm_alone(block: Block) -> bool:
    if isinstance(block, Override):
        return block.condition.backend == ("rocm",) or block.condition.rocm is not None
    return isinstance(block, RocmBlock)


def _without_translation(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        if block.hipify is False:
            yield f"{block.where} sets hipify = false"
        if any("HIPEXT_NO_COMPAT" in word for word in block.defines + block.flags):
            yield f"{block.where} defines HIPEXT_NO_COMPAT"


def _signs_of_a_port(blocks: Sequence[Block], settings: Settings) -> Iterator[str]:
    yield from _without_translation(blocks)
    if chosen_warps(blocks, settings) == "native":
        yield "its warps are set to native"
    for block in filter(_is_for_rocm_alone, blocks):
        for key in ("sources", "device_sources", "defines", "flags"):
            if any(not _TUNING_FLAG.fullmatch(word) for word in getattr(block, key)):
                yield f"{block.where} has {key.replace('_', '-')} for ROCm alone"


def chosen_dialect(blocks: Sequence[Block], settings: Settings) -> Dialect | None:
    chosen = [Dialect(one.dialect, f"{one.where}.dialect says so") for one in _rocm_blocks(blocks) if one.dialect]
    if settings.dialect:
        chosen.insert(0, Dialect(settings.dialect, "the dialect setting says so"))
    if not chosen:
        return next((Dialect("hip", sign) for sign in _signs_of_a_port(blocks, settings)), None)
    if chosen[0].name == "cuda":
        if obstacle := next(_without_translation(blocks), None):
            raise HipextError(f"the cuda dialect needs hipext's translation, and {obstacle}. Use the hip dialect.")
        if chosen_warps(blocks, settings) == "native" and (settings.warps or not settings.dialect):
            raise HipextError("the cuda dialect has warps of 32 lanes, so it cannot go with native warps. Drop one.")
    return chosen[0]
