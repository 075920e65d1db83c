"""Records what a test's processes use: code, files, variables, programs and the network.

Its modules import only each other and the standard library, since every Python that a test starts
loads them. `testing/inputs/logs.py` reads what they write.
"""
