"""The steps around every method: task, range, colour and files."""
