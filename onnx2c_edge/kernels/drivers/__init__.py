"""The loops that every target shares, around the microkernels that it supplies."""
