"""A target is one folder: nothing outside it knows its name."""

import ast
from pathlib import Path

from onnx2c_edge import api, targets
from tests import small_models


def test_a_folder_and_a_board_file_are_all_that_a_target_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(Path(__file__).parent)])
    (board := tmp_path / "toy.toml").write_text('extends = "rv32imc"\n[core]\nname = "toy"\nkernels = "toy"\n')
    model, images = small_models.classifier(tmp_path), small_models.images()
    options = api.Options(calibrate=images, precision="int8")
    report = api.build(model, board=board, output=tmp_path / "out", options=options)
    assert "toy" in {layer.kernel for layer in report.layers}
    assert api.verify(model, board=board, data=images, on="qemu", options=options).passed


def test_no_target_is_named_outside_its_folder():
    names, package = set(targets.target_names()) - {"portable"}, Path(targets.__path__[0]).parent
    for path in package.rglob("*.py"):
        if path.parent.relative_to(package).parts[:2] not in {("targets", name) for name in names}:
            texts = {node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)}
            assert not texts & names, path
