"""Other models than the default, through `cudnn_fe.torch`, against sentence-transformers in single precision."""

import numpy as np
import pytest
import torch
from resnet18 import fetch
from servers import SENTENCES, SOURCE, command, fetching, metrics, post, require
from serving import options, plan_folder
from serving.runner import Inputs
from support import profile
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow
TEXTS = [SENTENCES[0], " Zürich's café, twice?", "guitar"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def library():
    require("sentence_transformers")
    import sentence_transformers

    return sentence_transformers


def assert_embeds_as(oracle, runner, texts):
    """Each vector is within 1% of its length, which holds its norm as well as its direction."""
    vectors, expected = runner.run([Inputs(texts)])[0].rows, oracle.float().encode(texts)
    assert (np.linalg.norm(vectors - expected, axis=1) < 0.01 * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("intfloat/e5-small-v2", id="BERT"),
        pytest.param("sentence-transformers/paraphrase-albert-small-v2", id="ALBERT, not normalised"),
        pytest.param("sentence-transformers/all-mpnet-base-v2", id="MPNet"),
    ],
)
def test_a_pretrained_model(library, name, device):
    with fetching():
        runner, oracle = (
            options.load_model(name, device).runner([3], [13]),
            library.SentenceTransformer(name, device="cpu"),
        )
    assert runner.card.name == name
    assert_embeds_as(oracle, runner, TEXTS)


@pytest.fixture
def small_bert(library, tmp_path):
    """Saves a BERT of one layer with random weights and the default model's tokenizer, and gives its folder."""
    import transformers

    def save(kind=transformers.BertModel, **settings):
        torch.manual_seed(0)
        sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        kind(transformers.BertConfig(**sizes, initializer_range=0.2, **settings)).save_pretrained(tmp_path / "bert")
        with fetching():
            tokenizer = transformers.BertTokenizerFast(tokenizer_file=str(fetch(SOURCE, "tokenizer.json")))
        tokenizer.save_pretrained(tmp_path / "bert")
        return str(tmp_path / "bert")

    return save


def test_a_folder_with_its_own_prompt_pooling_and_dense_layer(library, small_bert, tmp_path, device):
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    pooling = Pooling(64, ("cls", "max", "mean", "lasttoken"))
    modules = [Transformer(small_bert(), max_seq_length=16), pooling, Dense(256, 24)]
    prompt = {"prompts": {"query": "search for: "}, "default_prompt_name": "query"}
    oracle = library.SentenceTransformer(modules=modules, device="cpu", **prompt)
    oracle.save(str(tmp_path / "mine"), create_model_card=False)
    runner = options.load_model(str(tmp_path / "mine"), device).runner([4])
    assert (runner.card.name, runner.card.width, runner.lengths) == ("mine", 24, [16])
    assert_embeds_as(oracle, runner, [*TEXTS, *SENTENCES])  # in two batches, and with a text that is cut


def test_a_table_of_static_embeddings_is_refused_plainly(library, tmp_path):
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    with fetching():
        table = StaticEmbedding(Tokenizer.from_file(str(fetch(SOURCE, "tokenizer.json"))), embedding_dim=4)
    library.SentenceTransformer(modules=[table], device="cpu").save(str(tmp_path), create_model_card=False)
    with pytest.raises(ValueError, match="does not start with a model that transformers knows"):
        options.load_model(str(tmp_path), profile())


def test_a_classifier_is_no_reranker(small_bert):
    from transformers import BertForSequenceClassification

    with pytest.raises(ValueError, match="gives 3 scores for a pair"):
        options.load_model(small_bert(BertForSequenceClassification, num_labels=3), profile())


def test_a_cross_encoder_ranks_from_saved_plans_without_pytorch(library, tmp_path, device):
    query = "Who plays an instrument?"
    with fetching():
        model, oracle = options.load_model(RERANKER, device), library.CrossEncoder(RERANKER, device="cpu")
    plan_folder.save(tmp_path / "plans", model, [3], [27])
    (tmp_path / "torch.py").write_text("raise ImportError('saved plans must not need this')")
    settings = {"path": [tmp_path]} | ({} if device == 0 else {"CUDA_VISIBLE_DEVICES": ""})
    with command(tmp_path, "embedding_server.py", "--port", 0, "--plans", "plans", **settings) as server:
        _, answer = post(server.url, {"model": RERANKER, "query": query, "documents": SENTENCES})
        assert metrics(server.root)["encoder_builds"] == 0
    expected = oracle.rank(query, SENTENCES)
    assert [x["index"] for x in answer["results"]] == [x["corpus_id"] for x in expected]
    assert [x["relevance_score"] for x in answer["results"]] == pytest.approx([x["score"] for x in expected], abs=0.03)
