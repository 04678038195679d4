"""The kinds of term, one to a file. ``base`` has the interface, and ``detail`` lists those that are found from bins."""
