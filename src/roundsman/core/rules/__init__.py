"""The rules that find work stuck, and that say what is done about it."""
