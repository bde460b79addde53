"""What the command line and notebooks both say to a person."""
