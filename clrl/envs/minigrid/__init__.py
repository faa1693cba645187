"""MiniGrid's own environments, stepped together in compiled code."""
