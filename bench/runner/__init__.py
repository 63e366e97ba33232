"""Runs the benchmark and reports on it."""
