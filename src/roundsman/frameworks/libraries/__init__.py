"""One module for each agent library. Each is imported only after its library is, and has an `attach`."""
