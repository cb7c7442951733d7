"""HAB beside its peers and its ablations, on the same problems and through the same evaluator."""
