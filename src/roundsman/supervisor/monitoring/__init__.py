"""Tells people how the fleet and the supervisor fare. Nothing here acts on a dispatch."""
