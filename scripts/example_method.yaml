methods:
  - example_method.py:Tether: {strength: 0.02}
  - novelty
