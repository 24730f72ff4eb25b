"""Autoencoder training beside PyTorch, for the same network, batch and steps."""

import torch
from _common import best_times, heading, real_patches, row

import sparsefuse as sf

N_STEPS, BATCH, SPARSITY = 2500, 256, 1 / 256


def train_in_torch(patches):
    encoder, decoder = torch.nn.Linear(64, 256), torch.nn.Linear(256, 64)
    groups = [
        {"params": [encoder.weight, decoder.weight], "weight_decay": 1e-4},
        {"params": [encoder.bias, decoder.bias]},
    ]
    optimizer = torch.optim.Adam(groups, lr=0.01, fused=True)
    for _ in range(N_STEPS):
        inputs = patches[torch.randint(len(patches), (BATCH,))]
        hidden = torch.sigmoid(encoder(inputs))
        errors = torch.sigmoid(decoder(hidden)) - (inputs + 0.5)
        mean = hidden.mean(0).clamp(1e-6, 1 - 1e-6)
        penalty = -(SPARSITY * mean.log() + (1 - SPARSITY) * (1 - mean).log()).sum()
        optimizer.zero_grad()
        (errors.square().sum() / (2 * BATCH) + penalty).backward()
        optimizer.step()


def compare(patches, n_threads):
    torch.set_num_threads(n_threads)
    ours, theirs = best_times(
        lambda: sf.learn_dictionary(patches, method="sae", n_steps=N_STEPS, n_threads=n_threads),
        lambda: train_in_torch(torch.from_numpy(patches)),
        repeats=3,
    )
    row(n_threads, ours, theirs, theirs / ours)


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    heading("Threads", "sparsefuse, s", "PyTorch, s", "Speed-up")
    for n_threads in 1, 2:
        compare(real_patches("train/t91", 30_000), n_threads)
