"""From a lowered graph to a plan: heuristics, filters and builds."""
