"""The language inside `${{ }}`.

Messages keep GitHub's wording, so that a search for one finds the answers written for GitHub.
"""
