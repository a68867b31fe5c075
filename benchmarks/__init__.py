"""Side-by-side measurements against other implementations. Run `python -m benchmarks --help`."""
