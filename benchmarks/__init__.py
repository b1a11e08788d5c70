"""Measurements of speed and accuracy. docs/performance.md and docs/results.md give their commands."""
