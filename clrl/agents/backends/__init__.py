"""The algorithms, each a subclass of SB3's own."""
