"""Finished runs to statistics, figures, tables, a page and GIFs."""
