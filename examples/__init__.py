import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before an exporter can load onnxruntime
