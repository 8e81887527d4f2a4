"""The ways in which a drill stops short. Their text is for the person who ran it."""


class NotRun(Exception):
    """This machine, or this way of running it, lacks something that the drill needs."""


class CannotStage(Exception):
    """The drill could not be carried out as written, so it shows nothing either way."""


class OutOfTime(Exception):
    """What the drill was waiting for had not happened by its deadline."""
