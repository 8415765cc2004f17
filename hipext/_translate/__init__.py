"""What is rewritten in a CUDA source before torch's hipify sees it, and what is hidden from hipify.

Each kind of rewrite has a file, and `rewrite.py` lists them. Every line keeps its number. Needs no compiler and no
torch.
"""

TRANSLATION = 4
"""Goes up whenever the same source may compute something else than before. A prebuilt wheel needs this one."""
