"""Terms: each is a set of columns and a penalty."""
