"""From a model to its ONNX file, which needs torch, and passes on that graph, which do not."""
