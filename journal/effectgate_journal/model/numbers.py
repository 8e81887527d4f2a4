"""The numbers that the journal allots, all of them in `Transaction`.

`seq` means only an event's place in the chain. An operation, a task and a replica each have a
number, which is never reused and which grows in the order of their arrival. Stored journals fix
each number as the `seq` of its owner's first event. Code that relies on this calls `first_seq`.
"""

from typing import NewType

OperationNumber = NewType("OperationNumber", int)
TaskNumber = NewType("TaskNumber", int)
ReplicaNumber = NewType("ReplicaNumber", int)


def first_seq(number: OperationNumber | TaskNumber | ReplicaNumber) -> int:
    """The place of the event that began this operation, task or replica."""
    return number
