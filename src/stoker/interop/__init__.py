"""The only code that touches the private names or the types of other libraries."""
