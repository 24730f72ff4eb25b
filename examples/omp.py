"""OMP as a library: recover planted codes, then denoise a photograph."""

import numpy as np
from scipy import sparse
from skimage import data, metrics

import sparsefuse as sf

rng = np.random.default_rng(0)
dictionary = rng.standard_normal((256, 64))
planted = sparse.random_array((10_000, 256), density=3 / 256, rng=rng).toarray()
codes = sf.omp(planted @ dictionary, dictionary, max_error=1e-6)
recovered = np.mean(np.abs(codes - planted).max(axis=1) < 1e-4)
print(f"{recovered:.1%} of the planted codes recovered")

# Each patch is coded until what is left could be noise alone (Elad and Aharon, 2006).
sigma, clean = 20, data.camera()
noisy = (clean + rng.normal(0, sigma, clean.shape)).astype(np.float32)
patches = sf.extract_patches(noisy, patch_size=8)
means = patches.mean(axis=1, keepdims=True)
atoms = sf.load_dictionary()
codes = sf.omp(patches - means, atoms, max_error=1.15 * sigma * 8)
denoised = sf.merge_patches(codes @ atoms + means, noisy.shape)
psnr_before, psnr_after = (
    metrics.peak_signal_noise_ratio(clean.astype(np.float32), image, data_range=255)
    for image in (noisy, denoised)
)
print(f"{psnr_before:.1f} dB to {psnr_after:.1f} dB, at {codes.nnz / len(patches):.1f} atoms each")
