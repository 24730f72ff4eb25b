from ._patches import extract_patches as extract_patches
from ._patches import merge_patches as merge_patches
