"""What is recorded, and how raw input becomes that. This file imports nothing, since the hook imports `calls`."""
