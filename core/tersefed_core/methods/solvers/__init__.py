"""The default solvers and their textbook baselines, which all read the operator over one link."""
