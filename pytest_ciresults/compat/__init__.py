"""Every use of a non-public part of pytest, xdist, execnet or another plugin, with its reason.

``table`` lists those parts. There is a module for each package.
"""
