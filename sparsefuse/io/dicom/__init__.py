"""DICOM: from a study's files to a volume, and from a result to a derived series."""
