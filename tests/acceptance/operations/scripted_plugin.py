"""A plugin adapter that gives whatever reply its call describes."""

from pydantic import BaseModel

from effectgate_adapters import Capabilities, Outcome, Reply, plain


class ScriptedAdapter:
    async def send(self, request, *, timeout_s):
        fields = {**request, "outcome": Outcome(request["outcome"])}
        return Reply(detail="as scripted", record=request.get("response"), **fields)

    def secrets(self):
        return frozenset()

    async def close(self):
        pass


class ScriptedKind:
    """It has none of the optional parts."""

    class settings(BaseModel):
        pass

    call_keys = frozenset({"reply"})
    response_keys = frozenset({"status", "rows"})
    secret_keys = frozenset()
    mutates = True

    def address(self, settings):
        return "scripted:"

    def prepare(self, fields):
        return plain(fields["reply"])

    def open(self, settings, *, folder, max_reply_bytes):
        return ScriptedAdapter()


class DeclaringKind(ScriptedKind):
    capabilities = Capabilities(error_keys=frozenset({"status"}))
