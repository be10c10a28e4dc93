"""The parts of the embedding server, which docs/embedding-server.md describes. Each imports only those below it.

options      the flags that the commands share
embedder     HTTP for a program that brings the `Embedder` of minilm.py
standalone   HTTP for one GPU, by aiohttp
cluster      HTTP for many GPUs, by Ray Serve
service      the routes, the metrics and the shutdown
batcher      gathers the requests that wait into one batch
protocol     the JSON of requests, answers and errors
plan_folder  a model's plans on disk
hand_written the default model, from minilm.py
converted    any other model, from sentence-transformers
model        a model's graphs, and the plans or the reference that compute them
runner       texts to tokens, to padded arrays, to results
"""
