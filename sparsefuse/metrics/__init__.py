"""Quality measures, on 8-bit grey images. docs/metrics.md defines them."""
