"""The caller's side of a request for input: seeing the question, and answering it.

Both go through the journal, so any replica with the data key can do either. `conversation` is the
other side, at the replica that holds the attempt.
"""

from collections.abc import Mapping

from msgspec.json import encode

from effectgate.engine import access
from effectgate.engine.clients import can_answer, kept_client
from effectgate.identity import Principal
from effectgate.payloads.manifests import actor_of
from effectgate.payloads.masking import REDACTED, holds_mask
from effectgate.payloads.redaction import redaction
from effectgate.runtime.listeners import (
    CLIENT_ERROR,
    LARGEST_MESSAGE_BYTES,
    ClientInfo,
    InputRequests,
)
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.inputs import AnswerInput
from effectgate_journal.errors import Refused, Undecryptable
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Answer, Json, Operation, Question

_ACTIONS = ("accept", "decline", "cancel")


def sealed(key: DataKey, attempt_id: str, number: int, value: Json) -> str:
    """Encrypt a value with its place, or the journal would show which answers were equal."""
    return key.encrypt([attempt_id, number, value])


def unsealed(key: DataKey, encrypted: str) -> Json:
    """Raises `Undecryptable`."""
    return key.decrypt(encrypted)[-1]


def input_requests(
    runtime: Runtime, caller: Principal, operation: Operation, client: ClientInfo | None = None
) -> InputRequests | None:
    """The requests that still need this caller's answer. Name a client to ask for it alone."""
    is_asked = access.is_own_call(caller, operation)
    return open_requests(runtime, operation, client) if is_asked else None


def open_requests(
    runtime: Runtime, operation: Operation, client: ClientInfo | None
) -> InputRequests | None:
    """As `input_requests`, for a client that is known to be its proposer's."""
    question = operation.question
    if question is None or not question.unanswered:
        return None
    try:
        asked = list(unsealed(runtime.data_key, question.encrypted).items())
    except Undecryptable:
        return None
    requests = dict(asked[index] for index in question.unanswered)
    if client and not _is_for(runtime, operation, client, requests):
        return None
    hide = redaction(runtime.setup.config, operation)[1]  # its tool may have gained a `redact`
    shown = {key: {**each, "params": hide(each["params"])} for key, each in requests.items()}
    return InputRequests(question.number, shown)


def _is_for(
    runtime: Runtime, op: Operation, info: ClientInfo, requests: Mapping[str, Json]
) -> bool:
    """Another of the caller's clients is asked only while the one that called is not waiting."""
    client = kept_client(info)
    if not (client and all(can_answer(client, each) for each in requests.values())):
        return False
    if op.client is None or not op.client.label or client.label == op.client.label:
        return True
    return all(kept_client(each.client) != op.client for each in runtime.listeners.of(op.id))


async def answer_input(
    runtime: Runtime,
    caller: Principal,
    operation_id: str,
    number: int,
    responses: Mapping[str, Json] | None,
) -> bool:
    """Answer some or all of a question's requests, by key. None says that no answer will come.

    Returns whether anything was taken. Raises `Refused`, which leaves the question open.
    """
    operation = await access.find(runtime, caller, operation_id)
    async with access.refusals_journaled(runtime, caller, about=operation):
        if not access.is_own_call(caller, operation):
            raise Refused("forbidden", "only the caller that made a call can answer its questions")
        question = operation.question
        if question is None or question.number != number or not question.unanswered:
            return False
        answers = None if responses is None else _answers(runtime, question, responses)
        command = AnswerInput(operation.id, number, actor_of(caller), answers)
        return await runtime.commit(command, sum(len(each.encrypted) for each in answers or ()))


def _answers(runtime: Runtime, question: Question, responses: Json) -> tuple[Answer, ...]:
    if not isinstance(responses, dict):
        raise Refused("invalid_arguments", "the answers must be an object, by the requests' keys")
    keys, answers = list(unsealed(runtime.data_key, question.encrypted)), []
    given = {
        index: responses[keys[index]] for index in question.unanswered if keys[index] in responses
    }
    if len(encode(list(given.values()))) > LARGEST_MESSAGE_BYTES:
        raise Refused("too_large", f"an answer may have at most {LARGEST_MESSAGE_BYTES} bytes")
    for index, response in given.items():
        if not isinstance(response, dict):
            raise Refused("invalid_arguments", "each answer must be an object")
        action = None
        if CLIENT_ERROR in response:
            action = "error"
            if not _is_error(response[CLIENT_ERROR]):
                raise Refused("invalid_arguments", "an error must have a code and a message")
        elif question.methods[index] == "elicitation/create":
            if (action := response.get("action")) not in _ACTIONS:
                raise Refused("invalid_arguments", f"action must be one of {', '.join(_ACTIONS)}")
            if holds_mask(response) and runtime.setup.masks():
                message = f"the answer contains {REDACTED}, which stands for a masked value"
                raise Refused("invalid_arguments", f"{message}: give the true value")
        encrypted = sealed(runtime.data_key, question.attempt_id, question.number, response)
        answers.append(Answer(index, encrypted, action))
    return tuple(answers)


def _is_error(error: Json) -> bool:
    has_code = isinstance(error, dict) and type(error.get("code")) is int
    return has_code and isinstance(error.get("message"), str)
