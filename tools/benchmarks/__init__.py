"""Benchmarks: each compares ginfeed with something else in one interleaved run."""
