"""In the small process beside a worker: sends heartbeats, forwards reports and stops fenced attempts."""
