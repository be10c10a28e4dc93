"""`python -m cudnn_fe check`: random graphs, built and checked on the user's GPU."""
