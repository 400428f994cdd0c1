"""The text half of an open_clip model, as the encoder that a Stable Diffusion pipeline takes."""

from typing import Any

from transformers import CLIPTextConfig, CLIPTextModel

from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.erasure.models import checkpoint_names
from icd_pipeline.errors import IcdError


def load_text_tower(name: str, tokenizer: Any) -> CLIPTextModel:
    """`name` is as open_clip takes it: `hf-hub:owner/model` or `local-dir:folder`."""
    import open_clip

    with loading(f"the open_clip model {name}"):
        clip = open_clip.create_model_from_pretrained(name, return_transform=False)
    if not isinstance(clip, open_clip.CLIP) or clip.vocab_size != len(tokenizer):
        raise IcdError(f"the text tower of {name} is not of the kind that OpenAI's CLIP has")
    block = clip.transformer.resblocks[0]
    is_quick = isinstance(block.mlp.gelu, open_clip.transformer.QuickGELU)
    config = CLIPTextConfig(
        vocab_size=clip.vocab_size,
        hidden_size=clip.transformer.width,
        intermediate_size=block.mlp.c_fc.out_features,
        num_hidden_layers=clip.transformer.layers,
        num_attention_heads=block.attn.num_heads,
        max_position_embeddings=clip.context_length,
        hidden_act="quick_gelu" if is_quick else "gelu",
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = CLIPTextModel(config)
    encoder.load_state_dict(checkpoint_names.from_open_clip(encoder, clip.state_dict()))
    return encoder
