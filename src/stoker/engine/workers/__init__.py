"""Running tasks: inline, in threads or in processes. It knows nothing of their order."""
