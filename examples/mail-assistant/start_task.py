"""The mail application's part: open a task with the user's words, and print a token for it."""

import sys

from effectgate.client import Client

with Client() as gateway:
    task = gateway.open_task(objective=sys.argv[1], agents=["assistant"])
    print(gateway.task_token(task["id"], "assistant", expires_in="1h")["token"])
