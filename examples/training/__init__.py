"""Makes the example model and its data: `python -m examples.training`."""
