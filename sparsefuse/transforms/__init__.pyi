from ._extraction import extract_patches as extract_patches
from ._extraction import merge_patches as merge_patches
from ._nonsubsampled import Decomposition as Decomposition
from ._nsct import inverse_nsct as inverse_nsct
from ._nsct import nsct as nsct
from ._nsst import inverse_nsst as inverse_nsst
from ._nsst import nsst as nsst
