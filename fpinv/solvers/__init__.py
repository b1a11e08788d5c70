"""The one driver loop, and the steps that it drives."""
