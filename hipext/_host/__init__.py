"""Facts about this machine and the source tree. The only stage that probes."""
