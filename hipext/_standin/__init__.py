"""hipext in the place of `torch.utils.cpp_extension`, for packages that have not adopted it."""
