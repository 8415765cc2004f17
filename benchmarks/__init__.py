"""hipext against torch's own builder, side by side. `python -m benchmarks --help`."""
