"""The campaign that holds calibrated builds to the float model, on data that calibration has not seen."""
