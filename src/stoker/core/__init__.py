"""The C++ core as Python sees it. No other package imports `stoker._native`."""
