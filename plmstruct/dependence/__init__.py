"""Which rows' errors may be correlated. ``base`` has the interface, and ``choice`` picks the case for a design."""
