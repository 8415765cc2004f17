"""From a plan to binaries: generators, staging, one ninja graph, progress and failures."""
