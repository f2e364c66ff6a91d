"""Close matching: a set of matches that has an edge, so that it can be counted, faceted and sorted."""
