"""Study files: reading them, and turning one into a task."""
