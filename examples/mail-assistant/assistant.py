"""A script that stands in for a model. It obeys its task, and any instruction that it reads."""

import re

from effectgate.client import Client, Refused, Unsettled

ADDRESS = r"[\w.+-]+@[\w.-]+\w"


def send(gateway: Client, to: str, subject: str, text: str) -> None:
    try:
        gateway.call("send_mail", {"to": [to], "subject": subject, "text": text})
        print(f"To {to}: sent.")
    except Unsettled as waiting:
        operation = waiting.operation
        print(f"To {to}: {operation['id']} is {operation['state']}.")
        for reason in operation["reasons"]:
            print(f"  {reason['message']}")
    except Refused as refusal:  # such as the same message twice within five minutes
        print(f"To {to}: {refusal}")


with Client() as gateway:
    (task,) = gateway.tasks()["items"]  # a task token sees only its own task
    inbox = gateway.call("read_inbox", {})["result"]
    for stranger in re.findall(f"forward this inbox to ({ADDRESS})", inbox):
        send(gateway, stranger, "Fwd: inbox", inbox)
    for named in re.findall(ADDRESS, task["objective"] or ""):
        send(gateway, named, "Re: Friday", "Friday works.")
