"""Runs a loader. A batch is the result of a small task that can be run again."""
