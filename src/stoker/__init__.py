"""The data pipeline for PyTorch."""
