"""Looking at batches: `stoker.describe` and `stoker.show`."""
