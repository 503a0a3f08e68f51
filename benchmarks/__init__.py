"""The benchmarks that `make bench` runs. docs/performance.md has the method and the figures."""
