"""What the tmux and Orca runtimes share: reading a terminal into a probe, and typing into it."""
