"""Small Hugging Face models, built from their configs, each with inputs that it takes."""

from collections.abc import Iterator
from typing import Any

import torch
import transformers as hf

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = SMALL | {"vocab_size": 99, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
PAIR = {"vocab_size": 99, "d_model": 32, "pad_token_id": 1, "decoder_start_token_id": 0}
BART = PAIR | {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
T5 = PAIR | {"num_layers": 2, "num_heads": 2, "d_ff": 48, "d_kv": 16}
PATCHES = SMALL | {"image_size": 32, "patch_size": 8}
WAVE = SMALL | {
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
WINDOWS = {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
BOTH = {"text_config": TEXT, "vision_config": PATCHES}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}

CONFIGS: dict[str, dict[str, dict[str, Any]]] = {
    "SequenceClassification": {
        "bert": TEXT,
        "roberta": TEXT,
        "albert": TEXT | {"embedding_size": 16},
        "electra": TEXT | {"embedding_size": 16},
        "distilbert": {"vocab_size": 99, "dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
        "deberta-v2": TEXT | {"relative_attention": True, "pooler_hidden_size": 32},
        "mpnet": TEXT,
        "longformer": TEXT | {"attention_window": 4},
        "roformer": TEXT,
        "convbert": TEXT | {"embedding_size": 32},
        "xlnet": {"vocab_size": 99, "d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 48, "d_head": 16},
    },
    "CausalLM": {
        "gpt2": TEXT,
        "gpt_neox": TEXT,
        "opt": TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32},
        "bloom": TEXT,
        "falcon": TEXT,
        "phi": TEXT,
        "llama": DECODER,
        "mistral": DECODER,
        "gemma2": DECODER,
        "qwen3": DECODER,
        "mixtral": DECODER | {"num_local_experts": 4},
        "qwen2_moe": DECODER | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
        "mamba": TEXT | {"state_size": 4},
    },
    "Seq2SeqLM": {
        "t5": T5,
        "bart": BART,
        "pegasus": BART,
        "m2m_100": BART,
        "switch_transformers": T5 | {"num_decoder_layers": 2, "num_experts": 2},
    },
    "ImageClassification": {
        "vit": PATCHES,
        "data2vec-vision": PATCHES,
        "beit": PATCHES,
        "dinov2": PATCHES,
        "swin": WINDOWS,
        "swinv2": WINDOWS | {"pretrained_window_sizes": [0, 0]},
        "resnet": STAGES | {"embedding_size": 8},
        "convnext": STAGES | {"num_stages": 2},
        "regnet": STAGES | {"embedding_size": 8, "groups_width": 4},
        "mobilenet_v2": {"depth_multiplier": 0.25},
        "segformer": STAGES | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2]},
    },
    "AudioClassification": {"wav2vec2": WAVE, "hubert": WAVE, "wavlm": WAVE},
    "SpeechSeq2Seq": {
        "whisper": BART
        | {"num_mel_bins": 10, "max_source_positions": 15}
        | {"encoder_attention_heads": 2, "decoder_attention_heads": 2},
    },
    "ZeroShotImageClassification": {"clip": BOTH, "siglip": BOTH},
    "ImageTextToText": {
        "blip": {"text_config": TEXT | {"encoder_hidden_size": 32}, "vision_config": PATCHES}
    },
}


def inputs_for(task: str) -> dict[str, Any]:
    mask = torch.ones(3, 12, dtype=torch.int64)
    mask[0, -2:] = 0
    text = {"input_ids": torch.randint(3, 99, (3, 12)), "attention_mask": mask}
    image, classes = {"pixel_values": torch.rand(3, 3, 32, 32)}, {"labels": torch.tensor([0, 1, 1])}
    words, answer = {"labels": text["input_ids"].clone()}, {"labels": torch.randint(3, 99, (3, 5))}
    return {
        "SequenceClassification": text | classes,
        "CausalLM": text | words,
        "Seq2SeqLM": text | answer,
        "ImageClassification": image | classes,
        "AudioClassification": {"input_values": torch.rand(3, 400)} | classes,
        "SpeechSeq2Seq": {"input_features": torch.rand(3, 10, 30)} | answer,
        "ZeroShotImageClassification": text | image | {"return_loss": True},
        "ImageTextToText": text | image | words,
    }[task]


def architectures(only: list[str]) -> Iterator[tuple[str, torch.nn.Module, dict[str, Any]]]:
    for task, configs in CONFIGS.items():
        for name, options in configs.items():
            if name in only or not only:
                torch.manual_seed(0)
                model = getattr(hf, f"AutoModelFor{task}").from_config(
                    hf.AutoConfig.for_model(name, **options)
                )
                yield name, model.eval(), inputs_for(task)
