"""Learning dictionaries: K-SVD, online learning and the sparse autoencoder."""
