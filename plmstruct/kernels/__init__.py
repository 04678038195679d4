"""The compiled inner loops. A kernel calls only kernels of its own file, so that no cache goes stale."""
