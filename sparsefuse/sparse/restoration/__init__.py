"""Denoising and inpainting, by sparse codes of overlapping patches."""
