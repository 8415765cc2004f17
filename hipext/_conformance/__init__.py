"""Small CUDA programs, and the values that they gave on an NVIDIA GPU. `hipext doctor --self-test` compares them."""
