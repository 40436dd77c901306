"""Which batch comes next: epochs, samplers, ranks and checkpoints. It knows nothing of workers."""
