import importlib.util

# Doctests import every module, and these need an extra.
collect_ignore = ["sparsefuse/sparse/cuda"]
if importlib.util.find_spec("nibabel") is None or importlib.util.find_spec("pydicom") is None:
    collect_ignore += ["sparsefuse/io/_volumes.py", "sparsefuse/pipeline/_volumes.py"]
if importlib.util.find_spec("torch") is None:
    collect_ignore += ["sparsefuse/deep", "tests/naive_deep.py"]
