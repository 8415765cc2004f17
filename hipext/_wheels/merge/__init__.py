"""`hipext merge`: one wheel from several builds of one version."""
