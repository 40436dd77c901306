"""Tokens of any integer type, copied into the int64 tensors of a batch."""

from stoker import _native

mark_documents = _native.mark_documents
pack_rows = _native.pack_rows
