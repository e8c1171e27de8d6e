"""What a detector's held-out scores say: thresholds, intervals, comparisons and warnings."""
