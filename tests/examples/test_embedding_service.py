"""The routes, the batches and the padding, with a model in NumPy whose results are known exactly."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from resnet18 import fetch
from servers import SOURCE, fetching, get, metrics, openai_client, post, served, wait_until
from serving.runner import Card, Runner
from tokenizers import Tokenizer

BATCHES, LENGTHS, PADDING = (1, 4), (8, 16), 7


def digest(tokens, types=0):
    """Changes with each token, its place and its type."""
    return [float(np.dot(tokens, np.arange(1, len(tokens) + 1)) + np.sum(types)), float(len(tokens))]


class Toy:
    """It can be held up, or broken."""

    def __init__(self):
        self.shapes, self.may_run, self.fault = [], threading.Event(), None
        self.may_run.set()

    def __call__(self, tokens, counts, types=None):
        self.shapes.append(tokens.shape)
        assert self.may_run.wait(30) and tokens.shape[0] in BATCHES and tokens.shape[1] in LENGTHS
        assert all((tokens[n, count:] == PADDING).all() and count > 0 for n, count in enumerate(counts))
        if self.fault:
            raise self.fault
        rows = np.float32(
            [digest(tokens[n, :count], 0 if types is None else types[n]) for n, count in enumerate(counts)]
        )
        rows[tokens[:, 0] == 13] = np.inf
        return rows if types is None else rows[:, :1]


@pytest.fixture(scope="module")
def tokenizer():
    with fetching():
        return Tokenizer.from_file(str(fetch(SOURCE, "tokenizer.json")))


def toy_runner(tokenizer, task="embed", on_gpu=False):
    reranks = task == "rerank"
    card = Card("toys/toy", task, 1 if reranks else 2, LENGTHS[-1], PADDING, has_types=reranks)
    return Runner(card, tokenizer, Toy(), BATCHES, LENGTHS, on_gpu=on_gpu)


@pytest.fixture(scope="module")
def roots(tokenizer):
    with served(toy_runner(tokenizer)) as embeds, served(toy_runner(tokenizer, "rerank")) as reranks:
        yield {"/v1/embeddings": embeds, "/rerank": reranks}


@pytest.mark.parametrize("on_gpu", [False, True], ids=["on a thread", "short batches on the loop"])
@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_every_kind_of_input_from_the_openai_client(tokenizer, encoding, on_gpu):
    texts = [f"text {index} " + "and more " * (index % 9) for index in range(2048)]
    with served(toy_runner(tokenizer, on_gpu=on_gpu)) as root, openai_client(root) as client:
        lists = [encoded.ids for encoded in tokenizer.encode_batch(texts)]
        assert max(map(len, lists)) == LENGTHS[-1]  # some were cut
        for given, expected in [(texts[1], lists[1:2]), (lists[2], lists[2:3]), (texts, lists), (lists, lists)]:
            answer = client.embeddings.create(input=given, model="toy", dimensions=2, user="me", **encoding)
            assert [(row.index, row.embedding) for row in answer.data] == list(enumerate(map(digest, expected)))
            assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(map(len, expected))
            assert answer.model == "toys/toy"


def test_the_openai_client_understands_an_error(roots):
    with openai_client(roots["/v1/embeddings"]) as client, pytest.raises(Exception, match="the most is 2048") as caught:
        client.embeddings.create(input=["a"] * 2049, model="toy")
    assert (type(caught.value).__name__, caught.value.param) == ("BadRequestError", "input")


@pytest.mark.parametrize("query", ["who", "who " * 4000], ids=["short", "cut"])
def test_documents_come_back_best_first(roots, tokenizer, query):
    documents, url = ["a", "zebras and yaks", "the end", "a", "b c d"], roots["/rerank"] + "/rerank"
    pairs = [tokenizer.encode(query, document) for document in documents]
    scores = [digest(pair.ids, pair.type_ids)[0] for pair in pairs]
    order = sorted(range(5), key=lambda index: -scores[index])
    _, answer = post(url, {"query": query, "documents": documents})
    assert answer["results"] == [{"index": index, "relevance_score": scores[index]} for index in order]
    assert answer["usage"]["total_tokens"] == sum(map(len, pairs))
    _, answer = post(url, {"query": query, "documents": documents, "top_n": 2, "return_documents": True})
    assert [entry["document"]["text"] for entry in answer["results"]] == [documents[index] for index in order[:2]]


PAIR = {"query": "a", "documents": ["b"]}
BAD_EMBEDDINGS = [
    (b"{", 400, "not JSON"),
    (b"\xff\xfe\xfd", 400, "not JSON"),
    ([], 400, "JSON object"),
    ({}, 400, "input must be"),
    ({"input": []}, 400, "input must be"),
    ({"input": ["a", ""]}, 400, "none may be empty"),
    ({"input": ["a", [1]]}, 400, "list of strings"),
    ({"input": [[1], "a"]}, 400, "input 1 must be a list of integers"),
    ({"input": [[1], []]}, 400, "none may be empty"),
    ({"input": [1, 2.0]}, 400, "list of integers"),
    ({"input": [True]}, 400, "list of integers"),
    ({"input": [-1]}, 400, "outside 0 to 30521"),
    ({"input": [30522]}, 400, "outside 0 to 30521"),
    ({"input": [1] * 17}, 400, "17 tokens; the most is 16"),
    ({"input": "\ud800"}, 400, "surrogate"),
    ({"input": [[1]] * 2049}, 400, "the most is 2048"),
    ({"input": "a", "encoding_format": "hex"}, 400, "float or base64"),
    ({"input": "a", "dimensions": 8}, 400, "2 dimensions"),
    ({"input": "a", "model": "other"}, 404, "only model"),
    ({"input": "a" * (1 << 20)}, 413, "larger than"),
    ({"input": [13]}, 500, "not finite"),
]
BAD_RERANKS = [
    (PAIR | {"query": ["a"]}, 400, "query must be a string"),
    (PAIR | {"query": "a" * 16385}, 400, "the most is 16384"),
    (PAIR | {"documents": "b"}, 400, "documents must be a list"),
    (PAIR | {"documents": ["b"] * 2049}, 400, "the most is 2048"),
    (PAIR | {"top_n": 0}, 400, "positive integer"),
    (PAIR | {"return_documents": "yes"}, 400, "true or false"),
]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [("/v1/embeddings", *case) for case in BAD_EMBEDDINGS] + [("/rerank", *case) for case in BAD_RERANKS],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(roots, path, body, status, words):
    given, answer = post(roots[path] + path, body)
    assert given == status and words in answer["error"]["message"]


def test_a_model_points_to_its_own_route(roots):
    status, answer = post(roots["/v1/embeddings"] + "/rerank", PAIR)
    assert status == 404 and "answers at /v1/embeddings" in answer["error"]["message"]


def test_requests_that_wait_share_a_batch_until_the_queue_is_full(tokenizer):
    runner = toy_runner(tokenizer)
    with served(runner, most_waiting=4) as root, ThreadPoolExecutor(4) as pool:
        runner.forward.may_run.clear()
        answers = [pool.submit(post, f"{root}/v1/embeddings", {"input": [1]})]
        wait_until(lambda: runner.forward.shapes)
        answers += [pool.submit(post, f"{root}/v1/embeddings", {"input": [token]}) for token in (2, 3, 13)]
        wait_until(lambda: metrics(root)["encoder_waiting_texts"] == 4)
        status, refusal = post(f"{root}/v1/embeddings", {"input": [5]})
        runner.forward.may_run.set()
        assert (status, refusal["error"]["type"]) == (429, "rate_limit_error")
        assert [x.result()[1]["data"][0]["embedding"] for x in answers[:3]] == [digest([token]) for token in (1, 2, 3)]
        assert answers[3].result()[0] == 500 and runner.forward.shapes == [(1, 8), (4, 8)]
        counted = metrics(root)
    assert [counted[f"encoder_request_seconds_count /v1/embeddings {status}"] for status in (200, 429, 500)] == [
        3,
        1,
        1,
    ]
    assert [counted[f"encoder_{x}"] for x in ("batch_texts_count", "tokens_total", "waiting_texts")] == [2, 3, 0]


@pytest.mark.parametrize("task", ["embed", "rerank"])
def test_health_fails_with_the_model_before_any_request_does(tokenizer, task):
    runner = toy_runner(tokenizer, task, on_gpu=True)
    with served(runner) as root:
        assert set(runner.forward.shapes) == {(1, 8), (1, 16), (4, 8), (4, 16)}  # the warm-up
        assert get(f"{root}/health") == (200, {"model": "toys/toy", "device": "gpu"})
        runner.forward.fault = RuntimeError("the device is lost")
        status, answer = get(f"{root}/health")
        assert status == 503 and "the device is lost" in answer["error"]["message"]
        status, answer = post(root + ("/rerank" if task == "rerank" else "/v1/embeddings"), PAIR | {"input": "a"})
        assert (status, answer["error"]["type"]) == (500, "server_error")
