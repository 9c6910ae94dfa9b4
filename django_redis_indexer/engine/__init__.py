"""What Redis holds of some rows, and how filters, scores and collectors run over that.

The engine knows nothing of Django's models, nor of any kind of index. Start with matching.py.
"""
