"""The embedding server with PyTorch in the place of our plans: `python -m harness.pytorch_server MODEL [MODE]`."""

import asyncio
import sys
import threading

import torch
from sentence_transformers import SentenceTransformer
from serving import standalone
from serving.converted import Pipeline
from serving.model import BATCHES
from serving.runner import Card, Runner
from tokenizers import Tokenizer

LENGTH = 32
CALLS_TO_RECORD = 3  # reduce-overhead mode replays a graph only from then on


class RunnerOnOneThread(Runner):
    def warm_up(self):
        """Reduce-overhead mode works only on the thread that first used it, which must be the one that serves."""
        if threading.current_thread() is not threading.main_thread():
            super().warm_up()


def runner(source, mode=None):
    where = "cuda" if torch.cuda.is_available() else "cpu"
    model = SentenceTransformer(source, device=where)
    pipeline, seen = Pipeline(model, model.preprocess(["text"])).eval(), set()
    function = torch.compile(pipeline, mode=mode, dynamic=False) if mode else pipeline

    @torch.inference_mode()
    def forward(tokens, counts):
        for _ in range(1 if tokens.shape in seen else CALLS_TO_RECORD):
            vectors = function(torch.from_numpy(tokens).to(where), torch.from_numpy(counts).to(where)).cpu().numpy()
        seen.add(tokens.shape)
        return vectors

    card = Card(source, "embed", model.get_embedding_dimension(), LENGTH)
    tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    return RunnerOnOneThread(card, tokenizer, forward, BATCHES, [LENGTH], on_gpu=where == "cuda")


if __name__ == "__main__":
    asyncio.run(standalone.serve(runner(*sys.argv[1:]), "127.0.0.1", 0))
