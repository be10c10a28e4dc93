"""The encoder and its server, on real weights. CUDNN_FE_TEST_MINILM may name a folder with the model's files."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import urllib.request

import embedding_server
import minilm
import numpy as np
import pytest
import torch
from aiohttp.test_utils import TestClient, TestServer
from bert import torch_encoder
from interpreter import scheduled
from support import has_gpu, profile, unavailable

SOURCE = os.environ.get("CUDNN_FE_TEST_MINILM") or minilm.MODEL
SENTENCES = [
    "A man is playing the guitar.",
    "Someone plays music on a stringed instrument.",
    "Interest rates rose sharply after the central bank met on Tuesday, and bond prices fell.",
]


@pytest.fixture(scope="module")
def embedder():
    try:
        return minilm.Embedder(SOURCE, 0 if has_gpu() else profile(), batches=[4], lengths=[64])
    except OSError as error:
        unavailable(f"the model cannot be fetched: {error}")


def post(embedder, *bodies, **options):
    """(status, answer) for each body, all sent at once to a new server on loopback."""

    async def one(client, body):
        answer = await client.post("/v1/embeddings", data=body if isinstance(body, bytes) else json.dumps(body))
        return answer.status, await answer.json()

    async def every():
        async with TestClient(TestServer(embedding_server.application(embedder, **options))) as client:
            return await asyncio.gather(*(one(client, body) for body in bodies))

    return asyncio.run(every())


def test_padded_batches_give_what_pytorch_gives_for_each_text(embedder):
    weights, texts = minilm.load_weights(SOURCE), embedder.tokenize(SENTENCES[::-1])
    encode = torch_encoder(weights, embedder.encoder.config)
    words, places, kinds = (weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type"))
    vectors = embedder.embed(texts)
    for tokens, vector in zip(texts, vectors, strict=True):
        expected = encode(torch.from_numpy(words[tokens] + places[: len(tokens)] + kinds[0])[None])[0].mean(0)
        assert vector @ (expected / expected.norm()).numpy() > 0.9999
    assert vectors[1] @ vectors[2] > 0.3 > vectors[0] @ vectors[2]


@pytest.mark.slow
@pytest.mark.gpu
def test_the_vectors_are_those_of_sentence_transformers(embedder):
    from sentence_transformers import SentenceTransformer

    texts = [*SENTENCES, " ".join(SENTENCES), "guitar"]
    expected = SentenceTransformer(SOURCE, device="cpu").float().encode(texts)
    cosines = (embedder.embed(embedder.tokenize(texts)) * expected).sum(1)
    print("cosines", cosines)
    assert cosines.min() > 0.999 and cosines.max() < 1.001
    assert [plan.path for plan in embedder.plans.values()] == ["replay"]


@pytest.mark.cudnn
def test_a_layer_is_seven_parts_without_a_copy(embedder):
    parts = scheduled(embedder.encoder.graph(8, 32)).call
    layer = ["matmul", "sdpa", "matmul", "layernorm", "matmul", "matmul", "layernorm"]
    assert [part.ops[0].label for part in parts] == ["embedding", *layer * 6, "layernorm", "pow"]


def test_each_of_several_requests_gets_its_own_vectors(embedder):
    bodies = {"input": SENTENCES[:2], "model": minilm.MODEL}, {"input": SENTENCES[2], "encoding_format": "base64"}
    (status, two), (other_status, one) = post(embedder, *bodies)
    assert status == other_status == 200 and [row["index"] for row in two["data"]] == [0, 1]
    vectors = [row["embedding"] for row in two["data"]]
    vectors.append(np.frombuffer(base64.b64decode(one["data"][0]["embedding"]), np.float32))
    tokens = embedder.tokenize(SENTENCES)
    np.testing.assert_allclose(vectors, embedder.embed(tokens), atol=1e-3)
    assert one["usage"]["total_tokens"] == len(tokens[2])


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        ([], 400, "JSON object"),
        ({}, 400, "input must be"),
        ({"input": ["a", ""]}, 400, "none may be empty"),
        ({"input": [[1, 2]]}, 400, "list of strings"),
        ({"input": "\ud800"}, 400, "surrogate"),
        ({"input": ["a"] * 257}, 400, "the most is 256"),
        ({"input": "a", "encoding_format": "hex"}, 400, "float or base64"),
        ({"input": "a", "dimensions": 8}, 400, "384 dimensions"),
        ({"input": "a", "model": "other"}, 404, "only model"),
        ({"input": "a" * (1 << 20)}, 413, "larger than"),
        ({"input": ["a"] * 3}, 429, "waiting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(embedder, body, status, words):
    ((given, answer),) = post(embedder, body, most_waiting=2)
    assert given == status and words in answer["error"]["message"]


@pytest.mark.cudnn
@pytest.mark.usefixtures("embedder")
def test_without_a_gpu_the_command_says_so_and_serves(tmp_path):
    command = [sys.executable, embedding_server.__file__, "--port", "0", "--model", SOURCE]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("No GPU")
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, b'{"input": "guitar"}', timeout=60) as answer:
                assert np.linalg.norm(json.load(answer)["data"][0]["embedding"]) == pytest.approx(1, abs=1e-5)
        finally:
            server.terminate()
    assert server.returncode == 0
