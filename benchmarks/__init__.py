"""`python -m benchmarks [TOPIC...]`. A topic is any module here that defines `comparisons()`."""
