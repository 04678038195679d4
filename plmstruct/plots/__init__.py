"""Figures. Only this folder imports matplotlib."""
