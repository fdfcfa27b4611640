"""MASHA: compressed extragradient (Beznosikov and others, Algorithms 3 to 9).

loop.py is the one loop of all six MASHA methods, and ceg.py the paper's baseline. Their step is
fixed, follows the slopes that the rounds show (steps.py), or is the theorems' (theory.py).
settings.py has the keys, and the paper's choices for them.
"""
