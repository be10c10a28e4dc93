"""Architectures from transformers and timm, with random weights. Each maker gives a model and its keywords."""

import torch

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0, "use_cache": False}
SEQUENCES = {"vocab_size": 99, "d_model": 32, "use_cache": False} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 40}.items()
}
PATCHES = {name: size for name, size in TEXT.items() if name != "vocab_size"} | {"image_size": 32, "patch_size": 8}


def tokens():
    mask = torch.arange(13) < torch.tensor([[13], [9]])
    return {"input_ids": torch.randint(5, 99, (2, 13)), "attention_mask": mask.long()}


def two_sequences():
    return tokens() | {"decoder_input_ids": torch.randint(5, 99, (2, 7))}


def pixels(size=32, name="pixel_values"):
    return lambda: {name: torch.randn(2, 3, size, size)}


def livened(model, keywords):
    """Fresh models have zeros for biases and for some scales, which would hide whole branches."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.squeeze().ndim <= 1 or not weight.any():
                weight += 0.2 * torch.randn_like(weight)
        norms = [x for x in model.modules() if isinstance(x, torch.nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            model.train()(**{name: torch.randn(8, *x.shape[1:]) for name, x in keywords.items()})
    return model.eval(), keywords


def from_transformers(kind, inputs, settings, part=None, **more):
    def make():
        import transformers

        torch.manual_seed(0)
        model_class = getattr(transformers, kind)
        model = model_class(model_class.config_class(**settings | more))
        return livened(getattr(model, part) if part else model, inputs())

    return make


def from_timm(name, size=64, **settings):
    def make():
        import timm

        torch.manual_seed(0)
        return livened(timm.create_model(name, **settings), pixels(size, "x")())

    return make


_EAGER = {"attn_implementation": "eager"}
_T5 = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 1, "num_heads": 4, "use_cache": False}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 2]}
_WAVES = TEXT | {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 8}
_WINDOWS = {"image_size": 32, "patch_size": 2, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}

TRANSFORMERS = {
    "BERT": from_transformers("BertModel", tokens, TEXT),
    "BERT, with attention written out": from_transformers("BertModel", tokens, TEXT | _EAGER),
    "RoBERTa": from_transformers("RobertaForSequenceClassification", tokens, TEXT),
    "DistilBERT": from_transformers("DistilBertModel", tokens, TEXT, hidden_dim=40),
    "ALBERT": from_transformers("AlbertForMaskedLM", tokens, TEXT, embedding_size=16),
    "ELECTRA": from_transformers("ElectraForTokenClassification", tokens, TEXT, embedding_size=16),
    "MPNet": from_transformers("MPNetModel", tokens, TEXT),
    "DeBERTa v2": from_transformers(
        "DebertaV2Model", tokens, TEXT, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "ModernBERT": from_transformers("ModernBertModel", tokens, TEXT, pad_token_id=0, local_attention=8),
    "ConvBERT": from_transformers("ConvBertModel", tokens, TEXT, embedding_size=32),
    "GPT-2": from_transformers("GPT2LMHeadModel", tokens, TEXT, use_cache=False),
    "GPT-NeoX": from_transformers("GPTNeoXForCausalLM", tokens, TEXT, use_cache=False),
    "GPT-J": from_transformers("GPTJForCausalLM", tokens, TEXT, rotary_dim=4, use_cache=False),
    "OPT": from_transformers("OPTForCausalLM", tokens, TEXT, ffn_dim=40, word_embed_proj_dim=32, use_cache=False),
    "BLOOM": from_transformers("BloomForCausalLM", tokens, TEXT, use_cache=False),
    "Falcon": from_transformers("FalconForCausalLM", tokens, TEXT, use_cache=False),
    "Llama": from_transformers("LlamaForCausalLM", tokens, DECODER),
    "Llama, with attention written out": from_transformers("LlamaForCausalLM", tokens, DECODER | _EAGER),
    "Mistral": from_transformers("MistralForCausalLM", tokens, DECODER, sliding_window=5),
    "Qwen3": from_transformers("Qwen3ForCausalLM", tokens, DECODER, head_dim=8),
    "Gemma 2": from_transformers("Gemma2ForCausalLM", tokens, DECODER, head_dim=8, sliding_window=5),
    "Phi-3": from_transformers("Phi3ForCausalLM", tokens, DECODER),
    "Mamba": from_transformers("MambaModel", tokens, TEXT, state_size=4, num_hidden_layers=1, use_cache=False),
    "Mixtral": from_transformers("MixtralForCausalLM", tokens, DECODER, num_local_experts=4),
    "T5": from_transformers("T5ForConditionalGeneration", two_sequences, _T5),
    "BART": from_transformers("BartForConditionalGeneration", two_sequences, SEQUENCES),
    "Whisper's encoder": from_transformers(
        "WhisperModel",
        lambda: {"input_features": torch.randn(2, 80, 30)},
        SEQUENCES | {"max_source_positions": 15, "pad_token_id": 0},
        part="encoder",
    ),
    "wav2vec 2.0": from_transformers("Wav2Vec2Model", lambda: {"input_values": torch.randn(2, 200)}, _WAVES),
    "ViT": from_transformers("ViTForImageClassification", pixels(), PATCHES),
    "DINOv2": from_transformers("Dinov2Model", pixels(48), PATCHES),
    "BEiT": from_transformers("BeitModel", pixels(), PATCHES, use_relative_position_bias=True),
    "CLIP's image encoder": from_transformers("CLIPVisionModel", pixels(), PATCHES),
    "SigLIP's image encoder": from_transformers("SiglipVisionModel", pixels(), PATCHES),
    "Swin": from_transformers("SwinModel", pixels(), _WINDOWS),
    "Swin v2": from_transformers("Swinv2Model", pixels(), _WINDOWS),
    "SegFormer": from_transformers(
        "SegformerForSemanticSegmentation", pixels(64), {"depths": [1] * 4, "decoder_hidden_size": 16}
    ),
    "ResNet": from_transformers("ResNetForImageClassification", pixels(), _STAGES, embedding_size=16),
    "RegNetY": from_transformers("RegNetModel", pixels(), _STAGES, groups_width=8),
    "ConvNeXt V2": from_transformers("ConvNextV2Model", pixels(), _STAGES, num_stages=2),
    "MobileNetV2": from_transformers("MobileNetV2Model", pixels(64), {"depth_multiplier": 0.25}),
    "PoolFormer": from_transformers("PoolFormerModel", pixels(), {"depths": [1] * 4, "hidden_sizes": [8, 16, 24, 32]}),
}
TIMM = {
    "DenseNet": from_timm("densenet121"),
    "EfficientNet": from_timm("efficientnet_b0"),
    "SE-ResNeXt": from_timm("seresnext26d_32x4d"),
    "RepVGG": from_timm("repvgg_a0"),
    "Inception v3": from_timm("inception_v3", 96),
    "NFNet": from_timm("dm_nfnet_f0"),
    "GhostNet": from_timm("ghostnet_050"),
    "ResNeSt": from_timm("resnest14d"),
    "MLP-Mixer": from_timm("mixer_s32_224", img_size=64),
    "MobileViT": from_timm("mobilevit_xxs"),
    "MaxViT": from_timm("maxvit_rmlp_pico_rw_256", img_size=64),
    "EVA-02": from_timm("eva02_tiny_patch14_224", 56, img_size=56),
    "LeViT": from_timm("levit_128s", 224),
    "XCiT": from_timm("xcit_nano_12_p16_224"),
}
