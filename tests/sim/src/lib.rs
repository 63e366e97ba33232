//! A simulated CUDA driver for machines without a GPU.
