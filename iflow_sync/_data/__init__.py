"""Plain data: options, prompts, messages and replies."""
