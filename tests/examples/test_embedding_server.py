"""The default model and the server's command, on real weights."""

import asyncio
import base64
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import embedding_server
import minilm
import numpy as np
import pytest
import torch
from aiohttp.test_utils import TestClient, TestServer
from bert import torch_encoder
from interpreter import scheduled
from resnet18 import fetch
from servers import SENTENCES, SOURCE, command, fetching, metrics, openai_client, post, served, wait_until
from serving import hand_written, options
from serving.runner import Inputs
from support import ROOT, TESTS, has_gpu, output_of, profile, python, start_python

import cudnn_fe as fe


@pytest.fixture(scope="module")
def model():
    with fetching():
        return options.load_model(SOURCE, 0 if has_gpu() else profile())


@pytest.fixture(scope="module")
def runner(model):
    return model.runner([4], [64])


def tokens_of(runner, texts):
    return [encoding.ids for encoding in runner.tokenizer.encode_batch(texts)]


def test_padded_batches_give_what_pytorch_gives_for_each_text(runner):
    weights, texts = minilm.load_weights(SOURCE), SENTENCES[::-1]
    encode = torch_encoder(weights, json.loads(fetch(SOURCE, "config.json").read_bytes()))
    words, places, kinds = (weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type"))
    vectors = runner.run([Inputs(texts)])[0].rows
    for tokens, vector in zip(tokens_of(runner, texts), vectors, strict=True):
        expected = encode(torch.from_numpy(words[tokens] + places[: len(tokens)] + kinds[0])[None])[0].mean(0)
        assert vector @ (expected / expected.norm()).numpy() > 0.9999
    assert vectors[1] @ vectors[2] > 0.3 > vectors[0] @ vectors[2]


@pytest.mark.slow
@pytest.mark.gpu
def test_the_vectors_are_those_of_sentence_transformers(model, runner):
    from sentence_transformers import SentenceTransformer

    texts = [*SENTENCES, " ".join(SENTENCES), "guitar"]
    expected = SentenceTransformer(SOURCE, device="cpu").float().encode(texts)
    cosines = (runner.run([Inputs(texts)])[0].rows * expected).sum(1)
    print("cosines", cosines)
    assert cosines.min() > 0.999 and cosines.max() < 1.001
    assert [plan.path for plan in model.build([4], [64]).values()] == ["replay"]


@pytest.mark.cudnn
def test_a_layer_is_seven_parts_without_a_copy(model):
    parts = scheduled(model.function(8, 32).graph).call
    layer = ["matmul", "sdpa", "matmul", "layernorm", "matmul", "matmul", "layernorm"]
    assert [part.ops[0].label for part in parts] == ["embedding", *layer * 6, "layernorm", "pow"]


def test_texts_and_tokens_give_the_vectors_of_the_example(runner):
    embedder = minilm.Embedder(SOURCE, profile())
    tokens = embedder.tokenize(SENTENCES)
    with served(runner) as root, openai_client(root) as client:
        two = client.embeddings.create(input=tokens[:2], model=minilm.MODEL)
        _, one = post(f"{root}/v1/embeddings", {"input": SENTENCES[2], "encoding_format": "base64"})
    last = np.frombuffer(base64.b64decode(one["data"][0]["embedding"]), np.float32)
    np.testing.assert_allclose([*(row.embedding for row in two.data), last], embedder.embed(tokens), atol=2e-3)
    assert one["usage"]["total_tokens"] == len(tokens[2]) and one["model"] == two.model == minilm.MODEL


@pytest.mark.usefixtures("model")
def test_a_program_may_bring_its_embedder():
    embedder = minilm.Embedder(SOURCE, profile())
    app, texts = embedding_server.application(embedder, most_waiting=2), [SENTENCES[0], "guitar"]

    async def ask():
        async with TestClient(TestServer(app)) as client:
            two, three = [await client.post("/v1/embeddings", json={"input": x}) for x in (texts, SENTENCES)]
            return await two.json(), three.status

    answer, status = asyncio.run(ask())
    vectors = [row["embedding"] for row in answer["data"]]
    np.testing.assert_allclose(vectors, embedder.embed(embedder.tokenize(texts)), atol=1e-6)
    assert (answer["model"], status) == (minilm.MODEL, 429)


@pytest.mark.parametrize(
    ("file", "change", "is_default"),
    [
        ("config.json", {}, True),
        ("config.json", {"num_hidden_layers": 12}, False),
        ("config.json", {"architectures": ["BertForSequenceClassification"]}, False),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, False),
        ("sentence_bert_config.json", {"max_seq_length": 512}, False),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, False),
    ],
)
def test_only_a_folder_like_the_default_model_gets_its_graph(tmp_path, file, change, is_default):
    (tmp_path / "1_Pooling").mkdir()
    with fetching():
        for name in {"config.json", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json", file}:
            shutil.copyfile(fetch(minilm.MODEL, name), tmp_path / name)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | change))
    assert hand_written.is_default(str(tmp_path)) is is_default


@pytest.mark.cudnn
@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_without_a_gpu_the_command_says_so_serves_and_finishes_what_it_accepted(tmp_path, stop):
    for name in ("torch", "ray"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('the default model must not need this')")
    flags, settings = ["--port", 0, "--model", SOURCE, "--batches", 1], {"CUDA_VISIBLE_DEVICES": "", "path": [tmp_path]}
    with command(tmp_path, "embedding_server.py", *flags, **settings) as server, ThreadPoolExecutor() as pool:
        assert server.greeting.startswith("No GPU") and server.url.endswith("/v1/embeddings")
        accepted = pool.submit(post, server.url, {"input": ["guitar"] * 4})
        wait_until(lambda: metrics(server.root)["encoder_waiting_texts"] == 4)
        server.process.send_signal(stop)
        metrics(server.root)  # by its answer, the signal has been handled
        assert post(server.url, {"input": "a"})[0] == 503
        status, answer = accepted.result()
        assert server.process.wait(60) == 0
    assert status == 200
    assert np.linalg.norm([row["embedding"] for row in answer["data"]], axis=1) == pytest.approx([1] * 4, abs=1e-5)


@pytest.mark.cudnn
@pytest.mark.parametrize(
    ("script", "flags", "words"),
    [
        ("server", ["--plans", "."], "has no index.json"),
        ("server", ["--plans", ".", "--batches", 2], "has its own model"),
        ("server", ["--model", SOURCE, "--lengths", 257], "must be 5 to 256, not 257"),
        ("plans", ["out", "--gpu", "abacus"], "no profile is named 'abacus'"),
    ],
)
def test_a_command_says_what_is_wrong_with_its_flags(tmp_path, script, flags, words):
    result = python(tmp_path, ROOT / "examples" / f"embedding_{script}.py", *flags)
    assert result.returncode and words in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.gpu
def test_plans_built_for_a_profile_serve_until_the_gpu_fails(tmp_path):
    (tmp_path / "gpu.json").write_text(fe.DeviceProfile.from_device(0).to_json())
    flags = ["--gpu", "gpu.json", "--model", SOURCE, "--batches", 4, "--lengths", 32]
    output_of(start_python(tmp_path, ROOT / "examples" / "embedding_plans.py", "plans", *flags))
    script, path = TESTS / "examples" / "failing_gpu.py", [ROOT / "examples", TESTS]
    vectors, before, after = json.loads(output_of(start_python(tmp_path, script, "plans", path=path)))
    expected = options.load_model(SOURCE, profile()).runner().run([Inputs(SENTENCES)])[0].rows
    assert (np.array(vectors) * expected).sum(1) == pytest.approx([1] * 3, abs=1e-3)
    assert (before, after) == (200, 503)
