"""What a task does besides giving its value, judged by the callables and objects in it.

A value may be computed twice, and an effect never is. So each task falls into one class of
`Effect`, and whatever is not recognised counts as unknown.

catalogue    which libraries only compute, and which of their names read, write or change an input
contents     finds every callable and object that a task holds, and looks each one up
repeats      decides whether a task may run again, from its effect and what the user has declared
writers      splits a fused task that ends in a write, so that the work before it can have backups
"""

from dask_coded.backups.effects.catalogue import HARMLESS, Effect, Finding, of_type
from dask_coded.backups.effects.contents import examine

__all__ = ["HARMLESS", "Effect", "Finding", "examine", "of_type"]
