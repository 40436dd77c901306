"""Tables of any origin as named columns, and those as numbers, codes and targets."""
