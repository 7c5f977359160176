"""``--ci-preload``: a process that imports heavy modules once, and forks new workers from itself.

execnet starts ``stub`` in place of Python. The stub hands its streams to the fork server, whose
fork then becomes the worker. So execnet and xdist see an ordinary process, on this host or another.

``keeper`` starts and ends fork servers on their host. ``serving`` is the fork server's own life,
``loading`` its imports, and ``inheritance`` what a fork must undo to be as clean as a new process.
``exit_handlers`` passes the imports' ``atexit`` handlers on to the forks.
"""
