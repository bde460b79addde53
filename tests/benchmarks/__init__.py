"""Benchmarks: `python -m tests.benchmarks`. They print figures, and fail no build."""
