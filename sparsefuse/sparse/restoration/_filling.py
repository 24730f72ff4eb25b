"""Filling a plane's gaps: a guess from half the size, masked OMP, and then refinement."""

import numpy as np
from numpy.typing import NDArray

from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse._omp import omp_coder
from sparsefuse.sparse._signals import Signals
from sparsefuse.sparse.restoration._adapting import adapted
from sparsefuse.sparse.restoration._rebuilding import SIZE, PatchCoder, noise_limits, shipped_atoms
from sparsefuse.sparse.restoration._scales import doubled, halved
from sparsefuse.transforms._filters import smooth
from sparsefuse.transforms._overlap import Rebuilt, average_patches
from sparsefuse.transforms._patches import Floats

Mask = NDArray[np.bool_]
P=dict(n=4,hi=.07,lo=.012,its=12,over=1.8,strides=(3,2,4),adapt=3,deep=2,momp=1,w=1,ai=1,coarse=1,ms=2)

def filled(plane: Floats, missing: Mask, contrast: float, n_threads: int, level=0) -> Floats:
    if not missing.any():
        return plane
    shares = halved((~missing).astype(np.float32))
    small = halved(np.where(missing, 0, plane)) / np.maximum(shares, 0.25)
    guess = doubled(filled(small, shares == 0, contrast, n_threads,level+1), plane.shape)
    plane = np.where(missing, guess, plane)
    if level and not P["coarse"]: return plane
    if P["momp"]:
        near=(~missing).astype(np.float32)
        for _ in range(P["deep"]): near=smooth(near)
        _code(plane, missing & (near>0), contrast, n_threads)
    _refine(plane, missing, contrast, n_threads)
    return plane


def _code(plane, missing, contrast, n_threads):
    atoms=shipped_atoms()
    def rebuild(details, means):
        seen = details[1] + means[1][:, None] < 0.5
        cnt=seen.sum(1,dtype=np.float32); use=cnt<64
        mu=np.einsum("ij,ij->i",details[0],seen)/cnt; f=np.zeros_like(details[0])
        s=Signals((details[0]-mu[:,None])[use],seen[use],False)
        f[use]=s.coded(omp_coder(atoms,s,0,Limits(P["n"],.06*contrast),False,1),len(atoms),1,False)@atoms
        wt=cnt**P["w"]
        return [(f*wt[:,None],(mu+means[0])*wt),(None,wt)]
    a,b=average_patches([plane,missing.astype(np.float32)],8,P["ms"],rebuild,n_threads,where=missing)
    np.divide(a,b,out=plane,where=missing)


def _refine(plane, missing, contrast, n_threads):
    atoms=shipped_atoms()
    for i,s in enumerate(np.geomspace(P["hi"],P["lo"],P["its"])):
        limits=noise_limits(s*contrast)
        if P["adapt"] and i%P["adapt"]==0: atoms=adapted(atoms,plane,limits,P["ai"],n_threads)
        r=PatchCoder(atoms,limits).rebuilt(plane,P["strides"][i%len(P["strides"])],n_threads,missing)
        np.add(plane,P["over"]*(r-plane),out=plane,where=missing)
