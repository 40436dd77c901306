"""What the engine and the datasets share. Nothing here imports from the rest of Stoker."""
