"""In the process that runs a task: claims it, fences it, commits its outcome, and gives it `run`."""
