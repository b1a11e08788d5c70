"""A field that is wider than one solve."""
