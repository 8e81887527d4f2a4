"""Which acts a page offers. It only spares people a refusal: the engine judges each one."""

from effectgate import story, wire
from effectgate.identity import Principal

_OPERATORS = frozenset({"accept", "resume", "cancel", "revalidate", "compensate"})


def offered(operation: wire.Operation, person: Principal) -> set[str]:
    """Names of commands, and for `resolve` its findings."""
    commands = [each.split() for each in story.next_commands(operation)]
    verbs, acts = {words[1] for words in commands}, set()
    if "operator" in person.roles:
        acts |= verbs & _OPERATORS
        acts |= {words[4] for words in commands if words[1] == "resolve"}
        if not operation["terminal"] and any(
            each["status"] != "applied" for each in operation["steps"]
        ):
            acts.add("cancel")
    approved = any(
        each["valid"] and each["approver"] == person.subject for each in operation["approvals"]
    )
    if approved and not operation["terminal"] and operation["steps"][-1]["status"] != "applied":
        acts.add("withdraw")
    may_approve = "approver" in person.roles and person.subject != operation["subject"]
    if "approve" in verbs and may_approve and not approved:
        acts.add("approve")
    return acts
