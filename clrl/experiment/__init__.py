"""A run: the loop over stretches, and the folder that it keeps."""
