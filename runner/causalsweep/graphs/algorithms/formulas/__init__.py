"""Formulas in probabilities: one expression tree, its parser and writer, and its value."""
