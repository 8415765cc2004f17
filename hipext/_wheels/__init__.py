"""Labels, manifests, the import guard, prebuilt wheels, inspection and indexes."""
