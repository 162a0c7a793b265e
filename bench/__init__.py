"""Benchmarks. They need root, for network namespaces. docs/performance.md has the figures."""
