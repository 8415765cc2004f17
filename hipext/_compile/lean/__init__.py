"""Lean headers: a file is compiled without those declarations of torch's that it has no way to reach."""
