"""The ways in which a drill can stop early. Their messages are for the person who ran it."""

from effectgate.errors import EffectgateError


class NotRun(EffectgateError):
    """The drill is skipped, because this machine or these options lack something that it needs."""


class CannotRun(EffectgateError):
    """The drill could not be carried out as written, so its result is inconclusive."""


class OutOfTime(EffectgateError):
    """The drill reached its deadline while it was waiting for something."""
