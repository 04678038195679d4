"""The functions of single variables that every column of the model is a product of."""
