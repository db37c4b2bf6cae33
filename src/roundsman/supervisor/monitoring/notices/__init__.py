"""Tells people what needs them: `relay` makes notices of changes, and `targets` knows how to send one."""
