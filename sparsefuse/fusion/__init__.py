"""The one path from sources to a result: options, a prepared scene, tiles, and their rendering."""
