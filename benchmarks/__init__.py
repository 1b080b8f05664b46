"""Speed, memory and search-quality measurements. Run each as `python -m benchmarks.NAME`."""
