"""Many runs at once, on this machine or a Ray cluster: comparisons and searches."""
