"""Pretrained models on real inputs. A variable may name a folder in the place of each."""

import os

import pytest
import resnet18
import torch
import transformers
from on_host import assert_matches

pytestmark = pytest.mark.slow


def source(variable, name):
    return os.environ.get(variable) or name


def test_minilm_finds_the_paraphrase(machine):
    name = source("CUDNN_FE_TEST_MINILM", "sentence-transformers/all-MiniLM-L6-v2")
    texts = ["A man is playing the guitar.", "Someone strums an instrument.", "The tax is due in April, as every year."]
    tokens = machine(dict(transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")))
    model = machine(transformers.AutoModel.from_pretrained(name, dtype=torch.float16))
    fast = machine.compile(model, (), tokens)
    words, _ = assert_matches(fast, model, (), tokens)
    vectors = torch.nn.functional.normalize((words.float() * tokens["attention_mask"][..., None]).sum(1))
    assert vectors[0] @ vectors[1] > 0.3 > 0.15 > vectors[0] @ vectors[2]


def test_gpt2_continues_a_sentence(machine):
    name = source("CUDNN_FE_TEST_GPT2", "openai-community/gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "After the long election, the winner took the oath and moved to Washington as President of the United"
    ids = machine(tokenizer(text, return_tensors="pt").input_ids)
    model = machine(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float16, use_cache=False))
    (logits,) = assert_matches(machine.compile(model, ids), model, [ids])
    assert tokenizer.decode(logits[0, -1].argmax()) == " States"


@pytest.mark.parametrize("machine", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_resnet50_sees_a_cat(machine):
    import timm  # only a machine with a GPU has it
    from safetensors.torch import load_file

    model, name = timm.create_model("resnet50"), source("CUDNN_FE_TEST_RESNET50", "timm/resnet50.a1_in1k")
    model.load_state_dict(load_file(resnet18.fetch(name, "model.safetensors")))
    model, photo = machine((model.eval().half(), torch.from_numpy(resnet18.load_photo(None)).half()))
    (logits,) = assert_matches(machine.compile(model, photo), model, [photo])
    assert 281 <= logits.argmax() <= 285  # ImageNet's cats
