"""Readers and writers of other tools' formats: RL Zoo, TensorBoard, CSV and ONNX."""
