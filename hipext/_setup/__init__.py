"""hipext inside setuptools."""
