"""The health report: how each task has fared over a window, and what deserves a look."""
