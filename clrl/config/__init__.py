"""Files, presets and command-line text to typed settings. Nothing here imports torch."""
