"""What is rewritten in a CUDA source before torch's hipify sees it, and what is hidden from hipify.

Each kind of mend has a file, and `mend.py` lists them. Every line keeps its number. Needs no compiler and no torch.
"""
