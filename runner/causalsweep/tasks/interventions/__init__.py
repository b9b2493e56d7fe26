"""Interventions: the model finds the causes in a hidden system by experiment."""
