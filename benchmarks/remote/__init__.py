"""Data in an object store, and workers on other machines."""
