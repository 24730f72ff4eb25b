"""One file for each format, which reads and writes `Image`."""
