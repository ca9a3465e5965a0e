from onnx2c_edge.cli import main

main(prog_name="onnx2c-edge")
