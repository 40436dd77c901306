"""Tar shards in the WebDataset layout: reading them as a stream, and writing them."""
