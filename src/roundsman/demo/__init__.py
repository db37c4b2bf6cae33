"""The fleet, the tasks and the output of `roundsman demo`."""
