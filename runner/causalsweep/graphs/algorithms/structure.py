"""A graph's structure, whatever its nodes are called."""

from causalsweep.graphs.algorithms.dag import structure_hash as structure_hash
