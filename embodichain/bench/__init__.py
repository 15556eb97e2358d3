"""The benchmarks behind `embodichain bench`."""
