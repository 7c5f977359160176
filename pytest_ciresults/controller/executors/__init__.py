"""How an attempt at a case gets its process. Each way is one module, with one subclass of ``Executor``."""
