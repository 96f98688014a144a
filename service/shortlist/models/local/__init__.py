"""BERT and XLM-R models run in this process on ONNX Runtime."""
