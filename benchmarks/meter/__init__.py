"""Builds C for a board's core, runs it under QEMU, and counts what lies between meter_begin() and meter_end()."""

from benchmarks.meter.measure import Measurement, cost_unit, measure
from benchmarks.meter.toolchain import METER

__all__ = ["METER", "Measurement", "cost_unit", "measure"]
