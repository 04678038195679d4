"""Tables and formulas in, one checked design out."""
