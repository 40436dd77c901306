"""Workers as actors on a Ray cluster. Only a loader with `executor="ray"` imports Ray."""
