"""Goldens inside pytest. A check runs where its test does, and leaves a note on the test's report.

The main process reads the notes. So only it writes goldens, and it sees every claim, whether the
test ran in it, in a worker, in a fresh process or on another host.
"""
