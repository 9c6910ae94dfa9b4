"""The structures in Redis, and the filters, scores and collectors that run over them.

The engine knows nothing of Django's models, nor of any kind of index. Start with matching.py.
"""
