"""Builds C for a board's core, runs it under QEMU, and counts what lies between meter_begin() and meter_end()."""

from benchmarks.meter.measure import Measurement, cost_unit, measure

__all__ = ["Measurement", "cost_unit", "measure"]
