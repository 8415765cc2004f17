"""Probes of this machine: torch, the compilers and toolkits, the GPUs and the memory."""
