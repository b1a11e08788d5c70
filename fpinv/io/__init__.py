"""Reading captures and images; writing and reading results."""
