"""Speed, as ratios to baselines that take turns with Trimtab."""
