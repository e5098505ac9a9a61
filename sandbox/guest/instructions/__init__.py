"""The notes, rules and skills that an agent is given."""
