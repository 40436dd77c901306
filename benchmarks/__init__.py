"""Stoker against torch and other loaders. The method is in docs/benchmarks.md."""
