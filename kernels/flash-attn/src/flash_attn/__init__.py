"""Not the FlashAttention project: its interface, served by hipext-kernels."""

from importlib.util import find_spec

if find_spec("hipext_kernels") is None:
    raise ModuleNotFoundError(
        "this flash_attn only passes calls on to hipext-kernels, which is not installed. "
        "In a clone of hipext, run: pip install --no-build-isolation ./kernels",
        name="hipext_kernels",
    )

from .flash_attn_interface import *  # noqa: F403

# The release whose interface this is. Callers compare it, and some cannot parse a local version.
__version__ = "2.8.3"
