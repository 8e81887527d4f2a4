"""Which acts a page offers. It only spares people a refusal: the engine judges each one."""

from effectgate import wire
from effectgate.identity import Principal
from effectgate.views import timeline

_OPERATORS = frozenset({"accept", "resolve", "resume", "cancel", "revalidate", "compensate"})
_IN_ORDER = (
    *("approve", "reject", "review", "accept", "revalidate"),
    *("resolve", "resume", "compensate", "cancel"),
)


def offered(operation: wire.Operation, person: Principal) -> set[str]:
    """Names of commands, and for `resolve` its findings."""
    commands = [each.split() for each in timeline.next_commands(operation)]
    verbs, acts = {words[1] for words in commands}, set()
    if "operator" in person.roles:
        acts |= verbs & _OPERATORS
        acts |= {words[words.index("--finding") + 1] for words in commands if "--finding" in words}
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
        acts |= {"approve", "reject"}
    may_review = not person.roles.isdisjoint({"approver", "operator"})
    if "review" in verbs and may_review and person.subject != operation["subject"]:
        acts.add("review")
    return acts


def in_words(acts: set[str]) -> str:
    """Such as `approve, reject or cancel`."""
    named = [each for each in _IN_ORDER if each in acts]
    return " or ".join(filter(None, (", ".join(named[:-1]), *named[-1:])))


def standing(operation: wire.Operation) -> str:
    """Changes whenever an act would come to mean something else, as when another step opens."""
    steps = [each["status"] for each in operation["steps"]]
    causes = [each["code"] for each in operation["reasons"]]
    return " ".join([operation["state"], str(len(operation["attempts"])), *steps, *causes])
