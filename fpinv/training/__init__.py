"""One training loop, and one small recipe for each network."""
