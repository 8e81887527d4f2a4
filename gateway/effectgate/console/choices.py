"""Which actions a page offers. This only avoids refusals: the engine still checks each action."""

from effectgate import wire
from effectgate.actions import ACTIONS, Offer, available_actions
from effectgate.config import Config
from effectgate.identity import Principal


def offered(config: Config, person: Principal, operation: wire.Operation) -> dict[str, list[Offer]]:
    """The available actions that this person may take, by name, in the order of `ACTIONS`."""
    approvers = {each["approver"] for each in operation["approvals"] if each["valid"]}
    barred = {"approve", "reject"} if person.subject in approvers else {"withdraw"}
    if person.subject == operation["subject"]:
        barred |= {"approve", "reject", "review"}
    tool = config.tools.get(operation["tool"])
    available = available_actions(operation, bool(tool and tool.compensate))
    return {
        name: offers
        for name, action in ACTIONS.items()
        if name not in barred and not person.roles.isdisjoint(action.roles)
        if (offers := [each for each in available if each.name == name])
    }


def in_words(offers: dict[str, list[Offer]]) -> str:
    """Such as `approve, reject or cancel`."""
    named = [name for name in offers if name != "withdraw"]
    return " or ".join(filter(None, (", ".join(named[:-1]), *named[-1:])))


def standing(operation: wire.Operation) -> str:
    """Changes whenever an action would come to mean something else, as when another step opens."""
    steps = [each["status"] for each in operation["steps"]]
    causes = [each["code"] for each in operation["reasons"]]
    return " ".join([operation["state"], str(len(operation["attempts"])), *steps, *causes])
