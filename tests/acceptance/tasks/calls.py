"""The task routes, as the tests call them."""


def open_task(caller, key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    reply = caller.request("POST", "/v1/tasks", json=body, headers=headers)
    assert reply.status_code in (200, 201), reply.text
    return reply.json()["id"]


def post(caller, task, action, **body):
    return caller.request("POST", f"/v1/tasks/{task}/{action}", json=body)


def claim(caller, task):
    reply = post(caller, task, "claims", statement="all done")
    assert reply.status_code == 200, reply.text
    return reply.json()


def look(caller, task):
    return caller.read(f"/v1/tasks/{task}")


def refusal(reply):
    return reply.status_code, reply.json().get("code")


def codes(operation):
    return [reason["code"] for reason in operation["reasons"]]


def verdicts(judged):
    return {each["name"]: each["verdict"] for each in judged["probes"] if each["verdict"] != "pass"}
