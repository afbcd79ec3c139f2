"""The benchmarks and the tests import examples."""
