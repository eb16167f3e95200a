"""Every use of a private name of distributed. `internals` lists them, and checks that they exist.

Other modules only read the documented attributes of `TaskState` and `WorkerState`.
"""
