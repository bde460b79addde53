"""What every layer stands on: errors, JSON, deadlines, threads, logs and secrets."""
