"""The families of response. ``base`` has the interface, and ``choice`` finds a case by its name."""
