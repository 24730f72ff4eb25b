"""Bringing volumes onto one grid."""

import logging

from sparsefuse._errors import OptionError
from sparsefuse.fusion._scene import Scene
from sparsefuse.registration._resample import volume_onto

_logger = logging.getLogger("sparsefuse")


def placed_volumes(scene: Scene) -> Scene:
    images, options, grid = scene.images, scene.options, scene.images[scene.reference]
    if strays := [each.name for each in images if each.affine is None]:
        raise ValueError(f"{strays[0]} is neither NIfTI nor DICOM, so has no place in a volume")
    if options.align or options.rig:
        raise OptionError("volumes are matched by their geometry; alignment is for images")
    if len({each.metadata.frame_of_reference for each in images} - {None, ""}) > 1:
        _logger.warning("The series have different frames of reference, so may need registering.")
    return scene._replace(images=[volume_onto(each, grid) for each in images])
