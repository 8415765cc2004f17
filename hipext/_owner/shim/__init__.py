"""hipext in the place of `torch.utils.cpp_extension`, for packages that do not know of it."""
