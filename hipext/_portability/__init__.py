"""What will not compile on ROCm, what will give wrong numbers, and what is slow to build. Needs no compiler."""
