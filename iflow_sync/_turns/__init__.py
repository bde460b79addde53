"""One turn, whatever the protocol: its record, its queue, its gate and its hooks."""
