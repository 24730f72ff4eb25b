import importlib.util

# Doctests import every module, and these need an extra.
collect_ignore = ["sparsefuse/sparse/cuda"]
for module, paths in {
    "av": ["sparsefuse/io/_video.py"],
    "dask": ["sparsefuse/fusion/_dask.py"],
    "torch": ["sparsefuse/deep", "tests/naive_deep.py"],
}.items():
    if importlib.util.find_spec(module) is None:
        collect_ignore += paths
