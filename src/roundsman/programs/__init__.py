"""Programs that a task starts: `run_agent`, `run_command`, and the ready node that offers the first."""
