"""Deferred images: while a task runs, Pillow's calls are noted, and the core later does them all at once."""
