"""What a reply comes to, in a form that one comparison can check."""


def gist(reply):
    """Its status, with the operation's state or the problem's code."""
    body = reply.json()
    return reply.status_code, body.get("state") or body.get("code")


def codes(operation):
    return [reason["code"] for reason in operation["reasons"]]


VERIFIED = (200, "outcome_verified")
