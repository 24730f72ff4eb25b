"""Finding, storing and applying the transforms that bring sources onto one grid."""
