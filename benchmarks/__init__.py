"""Speed and trial counts, each measured beside its peers."""
