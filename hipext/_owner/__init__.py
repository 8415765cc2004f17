"""Other people's packages: `hipext install` and `hipext run`."""
