"""A gateway that performs an agent's tool calls: authorised now, sent once, verified."""
