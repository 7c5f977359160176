"""Every use of a non-public part of pytest, xdist, execnet or another plugin, with the reason for it.

``table`` lists those parts. There is a module for each package.
"""
