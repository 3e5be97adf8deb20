"""Speed, as ratios measured in one run. docs/PERFORMANCE.md gives the method and the figures."""
