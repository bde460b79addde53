"""`Pool.map`: many prompts, each in a new conversation."""
