"""Fills in the templates."""

from onnx2c_edge import targets
from onnx2c_edge.templating import environment


def fill(template: str, **values: object) -> str:
    return environment(*targets.__path__).get_template(template).render(values).strip() + "\n"
