"""Architectures and the loading of weights; no optimisation."""
