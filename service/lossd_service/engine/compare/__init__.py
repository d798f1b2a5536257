"""Whether one run is better than another: their rows are paired, summed and tested."""
