"""Moving datasets to worker processes, and batches back."""
