"""The one estimator of specimen and microscope. docs/model.md states its objective."""
