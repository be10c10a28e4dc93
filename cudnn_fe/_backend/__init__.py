"""cuDNN and the CUDA driver: loading, status checks, descriptors, devices."""
