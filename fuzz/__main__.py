"""python -m fuzz"""

import click

from fuzz.calibrated.command import calibrated
from fuzz.faults import faults
from fuzz.graphs import graphs
from fuzz.mutants import extremes, mutants
from fuzz.replay import replay
from fuzz.sweep.command import sweep
from fuzz.tflite.campaign import tflite


@click.group()
def main() -> None:
    """Test the compiler on models that nobody wrote."""


main.add_command(graphs)
main.add_command(calibrated)
main.add_command(tflite)
main.add_command(replay)
main.add_command(faults)
main.add_command(mutants)
main.add_command(sweep)
main.add_command(extremes)

if __name__ == "__main__":
    main()
