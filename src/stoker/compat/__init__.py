"""The private names and the types of other libraries. Nothing here imports from the rest of Stoker."""
